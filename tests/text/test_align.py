"""A text model is its own inputs' model, rotated onto the last. Under --align, a stored index keeps working."""

import numpy as np
import pytest
from click.testing import CliRunner
from model2vec import StaticModel
from scipy.stats import ortho_group

import llme_dask
from llme_dask.cli import main
from llme_dask.kernels.text_align import scaled_rotation
from llme_dask.result.text import TextEncoder
from llme_dask.store.output import HeldBackError
from tests.languages import toy
from tests.support import write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

FILLERS, TOPICS, DIM = ["a", "of", "to", "my", "is", "it"], 30, 24
WORDS = [*FILLERS, *(f"w{row}" for row in range(100)), *(f"word{row}" for row in range(100, 600))]


def tickets(count, rng):
    """Each has three words of its topic, among fillers."""
    topics = rng.integers(TOPICS, size=count)
    rows = [[*rng.integers(6, size=6), *(6 + topic + TOPICS * rng.integers(20, size=3))] for topic in topics]
    return [" ".join(WORDS[row] for row in each) for each in rows], topics


@pytest.fixture(scope="module")
def world(tmp_path_factory, scheduler):
    """Ways to write a noisy source of some of the words, and to merge."""
    folder = tmp_path_factory.mktemp("align")
    rng = np.random.default_rng(0)
    latent = np.vstack([2 + rng.standard_normal((6, DIM)), np.tile(rng.standard_normal((TOPICS, DIM)), (20, 1))])
    latent += 0.8 * rng.standard_normal(latent.shape)

    def source(name, span, shifted=slice(0)):
        vectors = (latent + 0.2 * rng.standard_normal(latent.shape)) @ ortho_group.rvs(DIM, random_state=rng)
        vectors[shifted] = np.roll(vectors[shifted], 1, axis=0)  # these words are off by one row
        return write_source(folder / f"{name}.txt", WORDS[span], vectors[span])

    def run(sources, out, **options):
        return llme_dask.run(sources, folder / out, dim=DIM, method="svd", scheduler=scheduler, **options)

    return source, run


@pytest.fixture(scope="module")
def versions(world):
    """The second gains a source, and loses the last word. The third has the same sources, in a folder of its own."""
    source, run = world
    first = run([source("a", slice(None))], "out")
    sources = [source("a", slice(-1)), source("b", slice(-1))]
    return first, run(sources, "out", align=True), run(sources, "fresh")


def test_a_rotated_version_is_whitened_as_its_published_rows_would_be(versions):
    _, second, _ = versions
    assert np.abs(second.rotation - np.eye(DIM)).max() > 0.5
    expected = TextEncoder(second.guesser).model
    np.testing.assert_allclose(second.text_model.centre, expected.centre, atol=1e-5)
    np.testing.assert_allclose(second.text_model.axes, expected.axes, atol=1e-3)


def accuracy(index, query):
    """Of a search among tickets that `index` has encoded, with those that `query` has."""
    rng = np.random.default_rng(1)
    stored, labels = tickets(600, rng)
    queries, wanted = tickets(600, rng)
    return np.mean(labels[(query.encode(queries) @ index.encode(stored).T).argmax(axis=1)] == wanted)


def assert_same_model(found, expected):
    texts, _ = tickets(50, np.random.default_rng(1))
    ours = found.encode(texts)
    theirs = expected.encode(texts)
    np.testing.assert_allclose(ours @ ours.T, theirs @ theirs.T, atol=1e-3)


def exported(result, folder):
    outcome = CliRunner().invoke(main, ["export", result.folder.url, str(folder), "--as", "model2vec"])
    assert outcome.exit_code == 0, outcome.output
    return StaticModel.from_pretrained(folder)


@pytest.mark.parametrize("through_export", [False, True])
def test_a_stored_index_is_searched_with_the_next_version(versions, tmp_path, through_export):
    old, new, _ = (exported(v, tmp_path / str(n)) if through_export else v for n, v in enumerate(versions))
    assert accuracy(old, old) > 0.7
    assert accuracy(old, new) > accuracy(old, old) - 0.03


def test_a_version_that_would_break_a_stored_index_is_held_back(world):
    source, run = world
    old = run([source("c", slice(None))], "broken")
    with pytest.raises(HeldBackError, match=r"held back: its text vectors .* encode your texts again") as caught:
        run([source("c", slice(None), shifted=slice(120))], "broken", align=True)
    new = llme_dask.load(caught.value.version.url)
    assert old.is_latest
    assert accuracy(old, new) < accuracy(old, old) - 0.03


def test_a_further_language_that_would_break_a_stored_index_is_held_back(tmp_path, scheduler):
    """Its commonest words change places. They are too few for the check on neighbours to notice."""
    meanings = np.random.default_rng(0).standard_normal((toy.COUNT, 48))
    english = {"path": toy.write_ranked(tmp_path / "en.txt", toy.words_of("en"), meanings), "language": "en"}
    options = {"method": "avg", "dictionary": toy.dictionary(tmp_path, "en", "de"), "scheduler": scheduler}

    def run(vectors):
        german = {"path": toy.write_ranked(tmp_path / "de.txt", toy.words_of("de"), vectors), "language": "de"}
        return llme_dask.run([english, german], tmp_path / "out", align=True, **options)

    run(meanings)
    with pytest.raises(HeldBackError, match="held back: in de, its text vectors differ too much"):
        run(np.vstack([meanings[:30][::-1], meanings[30:]]))


def test_a_mended_source_gives_the_model_of_a_new_folder(world):
    source, run = world
    run([source("e", slice(None), shifted=slice(None))], "mended")
    sources = [source("e", slice(None))]
    assert_same_model(run(sources, "mended"), run(sources, "mended-fresh"))


def test_the_drift_is_reported_as_real_texts_have_it(versions):
    old, new, fresh = versions
    texts, _ = tickets(300, np.random.default_rng(1))
    cosine = new.manifest["text"]["mean_cosine"]
    assert cosine == pytest.approx(np.vecdot(old.encode(texts), new.encode(texts)).mean(), abs=0.05)
    assert f"old vector is {cosine:.3f}" in CliRunner().invoke(main, ["inspect", new.folder.url]).output
    assert fresh.manifest["text"]["mean_cosine"] is None


def test_kept_rows_change_no_weight_and_no_guess(world):
    source, run = world
    sources = [source("f", slice(6, None)), source("g", slice(None))]
    run(sources[:1], "fillers")
    aligned = run(sources, "fillers", align=True)
    fresh = run(sources, "fillers-fresh")
    assert aligned.words.index("my") >= 600 and aligned.resembling("myy") == fresh.resembling("myy")
    assert_same_model(aligned, fresh)


def test_a_retired_word_is_in_no_text_guess_or_model(versions, tmp_path):
    _, result, _ = versions
    assert WORDS[-1] in result and not result.encode(WORDS[-1]).any()
    assert result.resembling(WORDS[-1].upper()) == []
    assert set(exported(result, tmp_path).tokens) == {"[UNK]", *WORDS[:-1]}


def test_a_turned_and_scaled_table_is_brought_back():
    rng = np.random.default_rng(0)
    old = rng.standard_normal((200, 8), np.float32)
    new = np.float32(3 * old @ ortho_group.rvs(8, random_state=rng))
    np.testing.assert_allclose(new @ scaled_rotation(new, old, rng.random(200)), old, atol=1e-4)
