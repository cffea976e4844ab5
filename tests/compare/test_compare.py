import json
import re
import shutil
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from gensim.models import KeyedVectors

import llme_dask
from llme_dask.compare.samples import NEIGHBOURS, nearest_words, telling_words
from llme_dask.compare.study import build_study, plan_study
from llme_dask.config.job import make_job
from llme_dask.config.source import Source
from llme_dask.engine.context import open_job
from llme_dask.errors import TransientError
from llme_dask.evaluation.embeddings import Embedding
from llme_dask.merge import pipeline
from llme_dask.store import Folder
from tests.evaluation.toy import WORDS, llme, refusal, scores, write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

MARKUP = "<script>alert(1)</script>"
NAME = "<u>$x^$"
SMALL = ("--dim", 6, "--neighbours", 8, "--search", "exact", "--workers", 1)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def study(tmp_path_factory, benchmarks, good):
    folder = tmp_path_factory.mktemp("study")
    odd = write_source(folder / "odd.vec", noise=0.3, seed=4, words=[MARKUP, *WORDS[1:]])
    scoring = ("--benchmarks", benchmarks, "--tasks", "RG,WS,RW,SCWS,MEN,SL,GL")
    arguments = ("compare", good, odd, "-s", "odd", f"name={NAME}", "--out", folder / "out", *scoring, *SMALL, "--json")
    arguments += ("--methods", "anchored", "CONC", "--ablate", "--sweep", "dim=6,2,17", "--words", f"{MARKUP},one0,no")
    first = llme(*arguments)
    assert first.exit_code == 0, first.output
    return SimpleNamespace(
        out=folder / "out", arguments=arguments, odd=odd, scoring=scoring, table=json.loads(first.stdout)
    )


def test_every_row_is_scored_and_saved(study):
    variants = ["without good", f"without {NAME}", "dim=2", "dim=6"]
    assert list(study.table) == ["good", NAME, "anchored", "conc", *(f"anchored {name}" for name in variants)]
    assert json.loads((study.out / "scores.json").read_text()) == study.table
    similarity = {name: row["SIM"]["score"] for name, row in study.table.items()}
    assert similarity["conc"] > max(similarity["good"], similarity[NAME])
    assert similarity["anchored dim=2"] < similarity["anchored dim=6"] == similarity["anchored"]
    assert study.table["anchored without good"]["GL"]["coverage"] < study.table["anchored"]["GL"]["coverage"] == 1
    assert {path.stem for path in study.out.glob("*.png")} == {"scores", "ablation", "sweep-dim", "convergence"}
    assert not (study.out / "LATEST").exists()


def test_the_rows_are_what_run_and_evaluate_give(study, good, tmp_path):
    shutil.copytree(study.out, tmp_path / "anchored")
    sources = [good, {"path": study.odd, "name": NAME}]
    result = llme_dask.run(sources, tmp_path / "anchored", dim=2, neighbours=8, search="exact", workers=1)
    assert (study.out / "versions" / result.version).exists()
    cut = scores("evaluate", tmp_path / "anchored", *study.scoring, "--first", 60)
    assert 0 < cut["anchored"]["MEN"]["coverage"] < 0.5
    alone = scores("evaluate", good, tmp_path / "anchored", *study.scoring, "--mean")
    for task, cell in alone["anchored"].items():
        assert cell["score"] == pytest.approx(study.table["anchored dim=2"][task]["score"])
        assert alone["good"][task]["score"] == pytest.approx(study.table["good"][task]["score"])


@pytest.mark.parametrize("given", [{}, {"neighbours": 1200}])
def test_a_preset_shapes_only_its_own_method(good, tmp_path, given):
    jobs = plan_study(make_job([good], tmp_path, preset="paper", **given), ["lle", "anchored"], False, ["dim=4"]).jobs
    assert jobs["anchored"].settings == make_job([good], tmp_path, **given).settings
    assert jobs["lle dim=4"].settings == make_job([good], tmp_path, preset="paper", dim=4).settings


def test_a_read_only_result_gets_its_report_in_the_current_folder(study, tmp_path, monkeypatch):
    version, writing = min((study.out / "versions").iterdir()), Folder.writing
    shutil.copytree(version, tmp_path / "locked/versions" / version.name)
    (tmp_path / "locked/LATEST").write_text(version.name)

    def refusing(folder, name, **options):  # file modes would not stop a test that runs as root
        if "locked" in folder.url:
            raise PermissionError(13, "Permission denied")
        return writing(folder, name, **options)

    monkeypatch.setattr(Folder, "writing", refusing)
    monkeypatch.chdir(tmp_path)
    assert llme("report", "locked", *study.scoring).exit_code == 0
    assert "Common words, rated" in Page(tmp_path / "locked-report.html").text


def test_a_study_leaves_no_shard_files(study):
    assert (study.out / "work/shard").exists() and not list(study.out.glob("work/shard/*/*.npy"))


def test_a_second_comparison_computes_nothing(study):
    again = llme(*study.arguments)
    assert json.loads(again.stdout) == study.table
    assert again.stderr.count("Nothing has changed") == 6
    assert not re.search(r"Scoring|Dask dashboard", again.stderr)


def test_the_page_is_whole_self_contained_and_escaped(study):
    page = Page(study.out / "report.html")
    assert len(page.links) == 4 and all(link.startswith("data:image/png;base64,") for link in page.links)
    assert not page.tags & {"script", "u", "link"}
    expected = [MARKUP, NAME, "missing", "What each source adds", "The effect of dim", "Vocabulary overlap"]
    expected += ["anchored converged", "Stage times", "The merge ", "Google's analogies. The share of 200 questions"]
    expected += ["anchored dim=17 was not built: --dim 17"]
    expected += [f"{study.table['conc']['MEN']['score']:.1f}"]
    assert [text for text in expected if text not in page.text] == []


def test_sample_words_are_those_that_no_source_explains_and_a_sources_own():
    merged = {f"w{n}": ["a", "b"] for n in range(20)}
    one = merged | {"w5": ["x", "y"], "w7": ["A", "x"], "w9": ["x", "y"]}
    two = merged | {"w7": ["x", "y"], "w9": ["y", "z"]}
    del two["w3"], two["w4"]
    picked = telling_words(merged, {"one": one, "two": two})
    assert list(picked) == ["w9", "w7", "w0", "w1", "w2", "w5", "w6", "w3"]
    assert picked["w3"] == "only in one"


def test_neighbours_agree_with_gensim(good, monkeypatch):
    oracle, row = KeyedVectors.load_word2vec_format(good), Embedding(Source(path=good))
    batches = [(oracle.index_to_key[n : n + 17], oracle.vectors[n : n + 17]) for n in range(0, len(oracle), 17)]
    monkeypatch.setattr(Embedding, "batches", lambda row: iter(batches))
    expected = {word: [other for other, _ in oracle.most_similar(word, topn=NEIGHBOURS)] for word in WORDS[::40]}
    assert nearest_words(row, [*expected, "absent"]) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--methods", "svd,pca"], "there is no method pca"),
        (["--sweep", "size=1,2"], "expected SETTING=A,B"),
        (["--sweep", "dim"], "expected SETTING=A,B"),
        (["--sweep", "dim=4,many"], "dim: Input should be a valid integer"),
        (["--ablate"], "at least two sources"),
        (["--tasks", "XX"], "there is no task XX"),
        (["--candidates-from", "other"], "other is not a row"),
    ],
)
def test_mistakes_are_refused_before_any_work(good, benchmarks, tmp_path, options, message):
    assert message in refusal("compare", good, "--out", tmp_path / "out", "--benchmarks", benchmarks, *options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", [TransientError("the store is busy"), KeyError("a bug")])
def test_only_a_refusal_counts_as_not_built(study, good, monkeypatch, fault):
    build = pipeline.build

    def failing(context):
        if context.job.settings.method == "conc":
            raise fault
        return build(context)

    monkeypatch.setattr(pipeline, "build", failing)
    sources = [good, {"path": study.odd, "name": NAME}]
    job = make_job(sources, study.out, dim=6, neighbours=8, search="exact", workers=1)
    with open_job(job) as context, pytest.raises(type(fault)):
        build_study(context, plan_study(job, ["anchored", "conc"], False, []))


def test_a_report_shows_the_sources_as_they_were_merged(good, benchmarks, tmp_path):
    other, out = write_source(tmp_path / "merged.vec", noise=0.6, seed=5, kept=slice(30, None)), tmp_path / "out"
    version = llme_dask.run([good, other], out, method="svd", dim=6, workers=1).version
    scoring = ("--benchmarks", benchmarks, "--tasks", "MEN")
    table = scores("evaluate", good, other, out, *scoring)
    shown = [f"{row['MEN']['low']:.1f}..{row['MEN']['high']:.1f}" for row in table.values()]

    def shows(*arguments, page=out / "report.html"):
        assert llme("report", *arguments).exit_code == 0
        text = Page(page).text
        return [score in text for score in shown], text

    other.write_text(other.read_text().replace("one40", "changed"))
    found, text = shows(out, *scoring)
    assert found == [True, True, True] and "merged (source)" in text
    elsewhere = tmp_path / "pages/old.html"
    assert shows(out / "versions" / version, "--out", elsewhere, *scoring, page=elsewhere)[0] == found

    shutil.rmtree(out / "work")
    found, text = shows(out, *scoring)
    assert found == [True, False, True] and "has changed since the merge" in text
    assert shows(out, "--no-scores")[0] == [False] * 3
    assert "the tasks could not be downloaded" in shows(out)[1]


def test_a_report_needs_a_result(tmp_path):
    assert "holds no finished result" in refusal("report", tmp_path)
    assert "an .html file" in refusal("report", tmp_path, "--out", tmp_path / "vectors.txt")
