"""--texts, with a miniature encoder that knows more of each word than the sources do."""

import logging

import numpy as np
import pytest
from click.testing import CliRunner
from model2vec import StaticModel
from scipy import sparse

import llme_dask
from llme_dask import LlmeError
from llme_dask.cli import main
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.text_fit import linear_map, ridge_steps
from llme_dask.stages.text.sample import _quota
from tests.knowledge.miniature import write_encoder
from tests.support import write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

DIM, SECRET = 16, "zq4417secret"
WORDS = [*(f"w{row}" for row in range(100)), *(f"word{row}" for row in range(100, 799)), "payment"]
RNG = np.random.default_rng(0)
PLAIN = np.repeat(RNG.standard_normal((100, 1, DIM)), 8, axis=1).transpose(1, 0, 2).reshape(-1, DIM)
TRUE = PLAIN + np.tile(RNG.standard_normal((100, DIM)), (8, 1))  # a word shares this with its seven neighbours


def random_texts(count, rows, seed):
    return [" ".join(WORDS[row] for row in text) for text in np.random.default_rng(seed).choice(rows, (count, 5))]


def likeness(encode, texts):
    """The correlation between the cosines of all pairs and the encoder's, worked out without it."""
    true = unit_rows(np.array([TRUE[[WORDS.index(word) for word in text.split()]].sum(axis=0) for text in texts]))
    ours, pairs = encode(texts), np.triu_indices(len(texts), 1)
    return np.corrcoef((ours @ ours.T)[pairs], (true @ true.T)[pairs])[0, 1]


@pytest.fixture(scope="module")
def world(tmp_path_factory, scheduler):
    folder, rng = tmp_path_factory.mktemp("fit"), np.random.default_rng(1)
    write_encoder(folder / "mini", WORDS, TRUE)
    source = write_source(folder / "source.txt", WORDS, PLAIN + 0.2 * rng.standard_normal(PLAIN.shape))
    texts = [f"{SECRET} w1", *random_texts(3000, np.arange(400), 0)]
    (folder / "texts.csv").write_text("id,ticket\n" + "".join(f"{n},{text}\n" for n, text in enumerate(texts)))
    encoder = {"model": folder / "mini", "weight": 0.01}
    options = {"dim": DIM, "method": "svd", "encoder": encoder, "scheduler": scheduler, "texts_column": "ticket"}

    def run(out="out", **more):
        return llme_dask.run([source], folder / out, **options | more)

    return folder, run


@pytest.fixture(scope="module")
def results(world):
    folder, run = world
    return run(), run(texts=folder / "texts.csv")


def stage_of(result, name):
    return next(stage for stage in result.manifest["stages"] if stage["stage"] == name)


def test_a_fit_brings_new_texts_near_the_encoder_and_leaves_the_words(results):
    (plain, fitted), texts = results, random_texts(200, np.arange(400), 1)
    assert likeness(plain.encode, texts) < 0.75 and likeness(fitted.encode, texts) > 0.9
    np.testing.assert_allclose(fitted[WORDS], plain[WORDS], atol=1e-4)
    fit = fitted.manifest["text"]["fit"]
    assert fit["used"] and fit["held_out"] == 300 and fit["own"][1] > fit["own"][0] + 0.2
    assert f"{fit['own'][1]:.0%} after" in CliRunner().invoke(main, ["inspect", fitted.folder.url]).output


def test_words_that_no_text_has_gain_and_typos_follow(results):
    (plain, fitted), texts = results, random_texts(200, np.arange(400, 800), 1)
    assert likeness(fitted.encode, texts) > likeness(plain.encode, texts) + 0.15
    assert fitted.encode("paymnet") @ fitted.encode("payment") > 0.97


@pytest.mark.parametrize("flags", [[], ["--dim", DIM - 1]])
def test_an_export_holds_the_fit(results, tmp_path, flags):
    fitted, texts = results[1], random_texts(100, np.arange(800), 2)
    CliRunner().invoke(main, list(map(str, ["export", fitted.folder.url, tmp_path, "--as", "model2vec", *flags])))
    ours, theirs = fitted.encode(texts), StaticModel.from_pretrained(tmp_path).encode(texts)
    assert theirs.shape[1] == DIM - bool(flags)
    assert np.abs(theirs @ theirs.T - ours @ ours.T).mean() < (0.05 if flags else 1e-4)


def test_a_second_run_encodes_only_new_texts_and_keeps_stored_vectors(world, results, caplog):
    (folder, run), first, more = world, results[1], random_texts(150, np.arange(800), 3)
    (folder / "more.csv").write_text("ticket\n" + "\n".join([*more, *more, f"{SECRET} w1"]))
    caplog.set_level(logging.INFO, "llme")
    second = run(texts=[folder / "texts.csv", folder / "more.csv"])
    assert stage_of(second, "embed")["encoded"] == 150
    assert np.vecdot(first.encode(more), second.encode(more)).min() > 0.97
    stored = b"".join(path.read_bytes() for path in (folder / "out").rglob("*") if path.is_file())
    assert SECRET.encode() not in stored and more[0].encode() not in stored and SECRET not in caplog.text


def test_taking_the_texts_away_takes_their_fit_away(world, results, tmp_path):
    folder, run = world
    run(tmp_path, texts=folder / "texts.csv")
    texts = random_texts(100, np.arange(400), 7)
    found = run(tmp_path).encode(texts)
    expected = results[0].encode(texts)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-3)


def test_a_few_texts_on_one_subject_harm_no_others(world, results):
    (folder, run), others = world, random_texts(200, np.arange(50, 800), 4)
    (folder / "few.txt").write_text("\n".join(random_texts(5000, np.arange(12), 5)))
    fitted = run("few", texts=folder / "few.txt", texts_column=None, max_texts=300)
    assert fitted.manifest["text"]["fit"]["texts"] == 300
    assert likeness(fitted.encode, others) >= likeness(results[0].encode, others)


def test_a_fit_that_does_not_help_is_not_used(world, results):
    """No word of these texts is known, so nothing can tell them apart."""
    folder, run = world
    (folder / "codes.txt").write_text("\n".join(f"c{number}" for number in range(300)))
    result, texts = run("codes", texts=folder / "codes.txt", texts_column=None), random_texts(20, np.arange(800), 6)
    assert not result.manifest["text"]["fit"]["used"]
    np.testing.assert_allclose(result.encode(texts), results[0].encode(texts), atol=1e-4)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (f"ticket\n{SECRET}\n{SECRET}\nw2\n", {}, "holds 2 different texts"),
        ("ticket\n", {}, "has no texts"),
        (f"1,{SECRET}\n", {}, "--texts-column"),
        ("ticket\ncaf\xe9\n", {}, "--texts-encoding"),
        ("ticket\nw1\n", {"encoder": None}, "needs an --encoder"),
    ],
)
def test_bad_texts_end_the_run_before_the_merge(world, tmp_path, content, options, cause):
    (tmp_path / "bad.csv").write_text(content, "latin-1")
    with pytest.raises(LlmeError, match=cause) as caught:
        world[1](tmp_path / "out", texts=tmp_path / "bad.csv", **options)
    assert SECRET not in str(caught.value) and not (tmp_path / "out/work/load").exists()


def test_the_fit_is_planned_as_it_runs(world, results):
    folder, _ = world
    flags = ["--encoder", folder / "mini", "--texts", folder / "texts.csv", "--texts-column", "ticket", "--json"]
    planned = CliRunner().invoke(main, list(map(str, ["plan", folder / "source.txt", *flags]))).stdout
    for stage in ("texts", "embed", "teach", "tokens", "fit", "text"):
        assert f'"{stage}"' in planned and stage_of(results[1], stage)


@pytest.mark.parametrize(("counts", "quota"), [([10, 20], 20), ([10, 100], 90), ([100, 100, 4], 48)])
def test_a_large_file_crowds_out_no_small_one(counts, quota):
    assert _quota(counts, 100) == quota


def test_conjugate_gradients_reach_the_dense_solution():
    rng = np.random.default_rng(0)
    matrix, wanted = np.float32(rng.random((60, 20)) < 0.2), rng.standard_normal((60, 3), np.float32)
    wanted[:, 2] = 0  # as some dimensions of real encoders are
    found = ridge_steps(sparse.csr_array(matrix), wanted, 0.3, np.zeros((20, 3), np.float32), 25)
    np.testing.assert_allclose(
        found, np.linalg.solve(matrix.T @ matrix + 0.3 * np.eye(20), matrix.T @ wanted), atol=1e-4
    )


def test_the_map_flattens_no_direction_that_the_texts_lack():
    sums = np.random.default_rng(0).standard_normal((200, 6), np.float32) * np.float32([1, 1, 1, 1, 1, 0])
    lengths = np.linalg.svd(linear_map(sums, unit_rows(sums), 100), compute_uv=False)
    np.testing.assert_allclose(lengths, 1, atol=0.02)
