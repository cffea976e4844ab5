import shutil
from pathlib import Path

import numpy as np
import pytest
from gensim.models import KeyedVectors

from tests.evaluation.toy import TASKS, WORDS, llme, refusal, scores, write, write_source


@pytest.fixture
def evaluate(benchmarks):
    return lambda *args: scores("evaluate", *args, "--benchmarks", benchmarks)


def test_json_has_every_task_for_every_row(evaluate, good, partial_source):
    table = evaluate(good, partial_source)
    assert {name: list(row) for name, row in table.items()} == {"good": TASKS, "part": TASKS}
    for task in TASKS:
        best, worse = table["good"][task], table["part"][task]
        assert 50 < best["score"] <= 100 and best["low"] < best["score"] <= best["high"]
        assert worse["coverage"] < best["coverage"] == 1


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("case", ["fold", "exact"])
def test_scores_agree_with_gensim(evaluate, benchmarks, tmp_path, shared, case):
    # Under `exact`, the questions' capitals have to be in the vocabulary to be covered.
    words = [word.title() if n % 4 in (0, 3) else word for n, word in enumerate(WORDS)]
    path = write_source(tmp_path / "cased.vec", noise=0.5, seed=3, kept=slice(10, None), words=words)
    ours = evaluate(path, "--tasks", "MEN,GL", "--case", case, *["--shared"] * shared)["cased"]
    oracle = KeyedVectors.load_word2vec_format(path)
    rules = {"dummy4unknown": not shared, "case_insensitive": case == "fold"}
    _, spearman, missing = oracle.evaluate_word_pairs(benchmarks / "men_pairs.txt", **rules)
    accuracy, _ = oracle.evaluate_word_analogies(benchmarks / "google-analogies.txt", **rules)
    assert 0 < accuracy < 1 and missing > 0
    assert ours["MEN"]["score"] == pytest.approx(100 * spearman.statistic)
    assert ours["MEN"]["coverage"] == pytest.approx(1 if shared else 1 - missing / 100)
    assert ours["GL"]["score"] == pytest.approx(100 * accuracy)


def test_lower_ignores_other_spellings(evaluate, tmp_path):
    path = write_source(tmp_path / "upper.vec", noise=0.5, seed=3, words=[word.upper() for word in WORDS])
    for case, coverage in [("fold", 1), ("lower", 0)]:
        assert evaluate(path, "--tasks", "RG", "--case", case)["upper"]["RG"]["coverage"] == coverage


def test_shared_keeps_what_every_row_covers(evaluate, good, partial_source):
    table = evaluate(good, partial_source, "--shared", "--tasks", "RG,GL,SE,DV,TR")
    assert all(row[task]["coverage"] == 1 for row in table.values() for task in ("RG", "GL", "DV", "TR"))
    assert table["good"]["DV"]["items"] == 100
    assert table["good"]["SE"]["score"] is None  # no paradigm pair is left
    for judge in ("part", partial_source):
        rows = [good, partial_source] if judge == "part" else [good]
        assert evaluate(*rows, "--covered-by", judge, "--tasks", "RG")["good"]["RG"]["score"] == pytest.approx(
            table["good"]["RG"]["score"]
        )


def test_every_row_gets_the_same_candidates(tmp_path):
    rows = ["man 1 0 0", "king 1 0 1", "woman 0 1 0", "queen 0.5 1 1", "empress -0.3 1 0.7"]
    last, first = write(tmp_path / "last.txt", rows), write(tmp_path / "first.txt", rows[::-1])
    questions = write(tmp_path / "royal.txt", ["man king woman queen"])

    def accuracies(*options):
        return [
            row["royal"]["score"]
            for row in scores("evaluate", last, first, "--analogies", questions, *options).values()
        ]

    assert accuracies("--candidates", 2) == [100, 100]
    assert accuracies("--candidates", 2, "--candidates-from", "first") == [0, 0]
    assert accuracies() == [0, 0]


def test_the_mean_leaves_out_mc(evaluate, good):
    row = evaluate(good, "--mean", "--tasks", "rg", "mc", "WS,RW", "SCWS", "--tasks", "MEN SL")["good"]
    assert list(row) == ["SIM", *TASKS[:7]]
    assert row["SIM"]["score"] == pytest.approx(np.mean([row[t]["score"] for t in TASKS[:7] if t != "MC"]))


def test_the_table_shows_score_interval_coverage_and_rules(evaluate, benchmarks, good, partial_source):
    cell = evaluate(good, partial_source, "--tasks", "GL")["good"]["GL"]
    lines = llme("evaluate", good, partial_source, "--tasks", "GL", "--benchmarks", benchmarks).stdout.splitlines()
    assert [line.split()[-1] for line in lines[:4]] == [
        "GL",
        f"{cell['score']:.1f}*",
        f"{cell['low']:.1f}..{cell['high']:.1f}",
        "100%",
    ]
    assert "Analogy candidates: the first 50,000 words of good, and the questions' words." in lines


def test_own_files_need_no_download(evaluate, upstream, benchmarks, good, tmp_path):
    standard = evaluate(good, "--tasks", "MEN,TR")["good"]
    shutil.copy(benchmarks / "men_pairs.txt", tmp_path / "legal_pairs.txt")
    own = scores("evaluate", good, "--pairs", tmp_path / "legal_pairs.txt", "--labelled", benchmarks / "TR")
    assert own["good"] == {"legal_pairs": standard["MEN"], "TR": standard["TR"]}
    assert scores("evaluate", good, "--benchmarks", tmp_path)["good"] == {"legal": standard["MEN"]}
    assert not upstream.asked


def test_the_cache_follows_content_and_rules(evaluate, benchmarks, tmp_path):
    def run(*options):
        tasks = ["--tasks", "RG,GL", "--benchmarks", benchmarks, "--cache", tmp_path / "cache"]
        outcome = llme("evaluate", tmp_path / "one.vec", *tasks, *options)
        return outcome.stdout, outcome.stderr.count("Scoring")

    write_source(tmp_path / "one.vec", noise=0.5, seed=1, kept=slice(10, None))
    tables = set()
    for options in [(), ("--shared",), ("--candidates", 0), ("--first", 70)]:
        table, reads = run(*options)
        assert reads == 1 and run(*options) == (table, 0)
        tables.add(table)
    write_source(tmp_path / "one.vec", noise=0.5, seed=2, kept=slice(10, None))
    assert run()[0] not in tables


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--tasks", "RG,XX"], "there is no task XX"),
        (["--tasks", "RG", "--mean"], "needs the tasks RG, WS"),
        (["--covered-by", "other"], "other is not a row of the table (good)"),
        (["--with-sources"], "needs the folder of a finished merge"),
        (["--candidates", "-1"], "candidates"),
        (["--pairs", "absent.csv"], "absent.csv: no such file"),
        (["--benchmarks", "absent"], "absent does not exist"),
    ],
)
def test_mistakes_are_named(benchmarks, good, options, message):
    assert message in refusal("evaluate", good, "--benchmarks", benchmarks, *options)


def test_a_task_that_no_row_covers_has_no_standing(good, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "result/stored/format-1", tmp_path / "merged")
    pairs = write(tmp_path / "foreign.txt", [f"un{n} deux{n} {n}" for n in range(20)])
    printed = llme("evaluate", tmp_path / "merged", good, "--pairs", pairs).stdout
    assert "merged covers no item of foreign" in printed and "level" not in printed
