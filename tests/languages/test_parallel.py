"""A fifth of the German words have the wrong vectors, which only their use in translated texts can mend."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from llme_dask.flows.artifacts import headlines
from llme_dask.flows.watching import find_other_inputs
from model2vec import StaticModel

import llme_dask
from llme_dask.compare.study import plan_study
from llme_dask.config.job import make_job
from llme_dask.errors import LlmeError
from llme_dask.kernels.pair_fit import chance_of_translation, finds_translation, is_clear_gain
from llme_dask.store.identity import identity_of, same_identity
from llme_dask.store.manifest import by_language
from llme_dask.store.output import HeldBackError
from tests.evaluation.toy import llme, refusal, scores
from tests.languages.toy import COUNT, MEANINGS, dictionary, share_matched, source, vectors_of, words_of, write_ranked
from tests.text.traces import files_with

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

SECRET = "qq4711zz"


def sentences(seed, count):
    drawn = np.random.default_rng(seed).integers(COUNT, size=(count, 4))
    return [[" ".join(row) for row in np.array(words_of(language))[drawn]] for language in ("en", "de")]


def write_pairs(path, english, german):
    path.write_text("".join(f"{one}\t{other}\n" for one, other in zip(english, german, strict=True)))
    return ["en", "de", str(path)]


def share_found(english_result):
    english, german = sentences(99, 400)
    return share_matched(english_result.in_language("de").encode(german), english_result.encode(english))


@pytest.fixture(scope="module")
def world(tmp_path_factory, scheduler):
    folder = tmp_path_factory.mktemp("parallel")
    meanings = MEANINGS.copy()
    meanings[400:] = meanings[400:][::-1]
    german_source = write_ranked(folder / "eins.txt", words_of("de"), vectors_of(3, meanings=meanings))
    sources = [source(folder, "one", "en", 1), {"path": german_source, "language": "de"}]
    words = dictionary(folder, "en", "de")

    def run(out, **options):
        return llme_dask.run(sources, out, method="conc", dictionary=words, scheduler=scheduler, **options)

    english, german = sentences(1, 3000)
    pairs = write_pairs(folder / "pairs.tsv", english, [f"{text} {SECRET}" for text in german])
    tested = write_pairs(folder / "tested.tsv", *sentences(99, 400))
    plain = run(folder / "out")
    fitted = run(folder / "out", parallel=pairs, align=False)
    return SimpleNamespace(
        out=folder / "out", run=run, sources=sources, pairs=pairs, tested=tested, plain=plain, fitted=fitted
    )


@pytest.fixture
def out(world, tmp_path):
    """A copy of the output folder, whose merge later runs reuse."""
    return shutil.copytree(world.out, tmp_path / "out")


def facts_of(result):
    return result.manifest["languages"]["de"]["text"]["parallel"]


def test_new_texts_find_their_translations_and_the_run_says_so(world):
    before = share_found(world.plain)
    after = share_found(world.fitted)
    assert before < 0.7 and after > before + 0.2
    facts = facts_of(world.fitted)
    assert facts["used"] and (facts["pairs"], facts["held_out"]) == (3000, 300)
    assert facts["found"] == pytest.approx([before, after], abs=0.1)
    assert f"and {facts['found'][1]:.0%} after" in llme("inspect", world.out).stdout


def test_the_first_language_and_all_word_vectors_stay(world):
    assert world.fitted.manifest["files"] == world.plain.manifest["files"]
    before, after = (result.in_language("de")[words_of("de")] for result in (world.plain, world.fitted))
    np.testing.assert_array_equal(before, after)


def test_nothing_of_the_texts_is_left(world):
    assert not files_with(world.out, SECRET.encode())
    assert not files_with(world.out, b"pairs.tsv")
    assert not {"pairs", "translations", "tokens"} & {path.name for path in (world.out / "work").iterdir()}


def test_half_of_the_rows_misaligned_and_the_sides_swapped(world, out, tmp_path, caplog):
    english, german = sentences(1, 6000)
    shifted = [*german[:3000], *german[3001:], german[3000]]
    result = world.run(out, parallel=write_pairs(tmp_path / "bad.tsv", shifted, english))
    assert "its two sides are swapped" in caplog.text
    assert facts_of(result)["left_out"] == pytest.approx(2700, rel=0.15)
    assert share_found(result) > share_found(world.fitted) - 0.1


def test_a_fit_that_does_not_help_is_not_used(world, out, tmp_path):
    unrelated = write_pairs(tmp_path / "bad.tsv", sentences(1, 2000)[0], sentences(2, 2000)[1])
    result = world.run(out, parallel=unrelated, align=False)
    assert not facts_of(result)["used"]
    assert result.in_language("de").manifest["files"] == world.plain.in_language("de").manifest["files"]


def test_the_pairs_belong_to_a_versions_identity_and_are_watched(world, out, tmp_path):
    plain, fitted = (identity_of(list(by_language(each.manifest).values())) for each in (world.plain, world.fitted))
    assert not same_identity(plain, fitted)
    shutil.copy(world.pairs[2], tmp_path / "renamed.tsv")
    (tmp_path / "llme.toml").write_text('parallel = [["en", "de", "renamed.tsv"]]')
    assert world.run(out, config=tmp_path / "llme.toml").version == world.fitted.version
    assert list(find_other_inputs({"config": str(tmp_path / "llme.toml")})) == [str(tmp_path / "renamed.tsv")]


def test_an_update_keeps_the_fit(world, tmp_path, scheduler):
    def run(kept):
        sources = [source(tmp_path, "one", "en", 1), source(tmp_path, "two", "en", 2, kept=kept), world.sources[1]]
        words = dictionary(tmp_path, "en", "de")
        options = {"dictionary": words, "parallel": world.pairs, "dim": 12, "scheduler": scheduler}
        return llme_dask.run(sources, tmp_path / "out", **options)

    old = run(slice(490))
    new = run(slice(None))
    assert "update" in new.manifest and facts_of(new)["used"]
    texts = sentences(5, 20)[1]
    np.testing.assert_array_equal(new.in_language("de").encode(texts), old.in_language("de").encode(texts))


def test_pairs_that_cannot_be_used_are_refused_before_the_merge(world, tmp_path):
    few = write_pairs(tmp_path / "few.tsv", *sentences(1, 99))
    with pytest.raises(LlmeError, match="holds 99 different pairs"):
        world.run(tmp_path / "out", parallel=few)
    with pytest.raises(LlmeError, match="the language fr, which no source has"):
        world.run(tmp_path / "out", parallel=["en", "fr", few[2]])
    with pytest.raises(LlmeError, match="must be in the first language, which is en"):
        three = [*world.sources, source(tmp_path, "odin", "ru", 5)]
        llme_dask.run(three, tmp_path / "out", parallel=["de", "ru", few[2]])
    assert not (tmp_path / "out/work/load").exists()


def test_evaluate_gives_the_share_that_is_found(world):
    for result in (world.plain, world.fitted):
        (row,) = scores("evaluate", result.folder.url, "--parallel", *world.tested).values()
        assert row["en-de texts"]["score"] == pytest.approx(100 * share_found(result), abs=0.01)
    assert "languages" in refusal("evaluate", world.out, "--parallel", "en", "fr", world.tested[2])


def test_the_gate_holds_back_a_version_that_lost_its_fit(world, out, tmp_path):
    (tmp_path / "gate").mkdir()
    shutil.copy(world.tested[2], tmp_path / "gate/help_parallel.en.de.tsv")
    with pytest.raises(HeldBackError, match="its score on help en-de fell"):
        world.run(out, gate_benchmarks=str(tmp_path / "gate"))


def test_the_export_has_the_fit_and_its_card_names_the_language(world, tmp_path):
    assert llme("export", world.out, tmp_path / "model", "--as", "model2vec", "--language", "de").exit_code == 0
    texts = sentences(5, 20)[1]
    exported = StaticModel.from_pretrained(tmp_path / "model").encode(texts)
    np.testing.assert_allclose(exported, world.fitted.in_language("de").encode(texts), atol=1e-3)
    card = (tmp_path / "model/README.md").read_text()
    assert 'language: "de"' in card and "3,000 translated texts" in card and "conc" not in card


def test_reports_mention_every_language(world, tmp_path):
    assert "de: 500 words" in headlines(world.fitted.manifest)
    (tmp_path / "tasks").mkdir()
    shutil.copy(world.tested[2], tmp_path / "tasks/help_parallel.en.de.tsv")
    page = tmp_path / "report.html"
    assert llme("report", world.out, "--benchmarks", tmp_path / "tasks", "--out", page).exit_code == 0
    assert all(text in page.read_text() for text in ("<b>de</b> has <b>500 words", "3,000 translated", "help en-de"))


def test_an_ablation_leaves_out_only_sources_of_the_first_language(world, tmp_path):
    sources = [*world.sources, source(tmp_path, "two", "en", 2)["path"]]
    study = plan_study(make_job(sources, tmp_path / "out"), ["conc"], ablate=True, sweeps=[])
    assert list(study.without) == ["one", "two"]
    kept = study.jobs[study.without["one"]].sources
    assert [(each.name, each.language) for each in kept] == [("two", "en"), ("eins", "de")]


@pytest.mark.parametrize("misaligned", [0, 0.3, 0.8, 1])
def test_the_chances_add_up_to_the_true_pairs(misaligned):
    rng = np.random.default_rng(0)
    is_true = rng.random(20_000) >= misaligned
    shares = np.where(is_true, rng.beta(0.2, 10, len(is_true)), rng.random(len(is_true)))
    assert chance_of_translation(shares).mean() == pytest.approx(is_true.mean(), abs=0.03)


def test_a_text_without_a_vector_finds_nothing_and_one_more_find_is_no_gain():
    texts = np.float32([[1, 0], [0, 0], [1, 0.1]])
    found = finds_translation(texts, np.float32([[1, 0], [1, 1], [0, 1]]))
    assert found.tolist() == [True, False, False]
    assert not is_clear_gain(found, np.array([True, True, False]))
    assert is_clear_gain(found, np.array([True, True, True]))
