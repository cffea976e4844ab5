import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from gensim.models import KeyedVectors

import llme_dask
from llme_dask import LlmeError
from llme_dask.cli.extend import command
from llme_dask.config.source import as_source
from llme_dask.errors import log
from llme_dask.extension import stages, target
from llme_dask.extension.mapper import _FORMAT
from llme_dask.formats import Batch, read_table
from tests.extension.conftest import KNOWN, WORDS, cosine
from tests.support import llme, write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


def table_of(path):
    return dict(zip(*read_table(as_source(path)), strict=True))


def rows_of(table, words):
    return np.stack([table[word] for word in words])


@pytest.fixture(scope="module")
def extended(tmp_path_factory, files, scheduler):
    folder = tmp_path_factory.mktemp("extended")
    options = {"mapper": "auto", "hidden_units": 32, "save_mapper": folder / "mapper.npz", "scheduler": scheduler}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stages, "_FEWEST_PART_ROWS", 1)  # several partitions
        return llme_dask.extend(files[0], files[1:], folder / "out.bin", **options), folder


@pytest.fixture
def extend(tmp_path, files, scheduler):
    def call(own=files[0], sources=files[1:2], out="out.parquet", **options):
        llme_dask.extend(own, sources, tmp_path / out, **{"mapper": "ridge", "scheduler": scheduler} | options)
        return table_of(tmp_path / out)

    return call


def test_gensim_loads_the_old_vectors_bit_for_bit_and_then_the_new(extended, views):
    extension, folder = extended
    loaded = KeyedVectors.load_word2vec_format(folder / "out.bin", binary=True)
    assert loaded.index_to_key[:KNOWN] == WORDS[:KNOWN]
    assert loaded.vectors[:KNOWN].tobytes() == (3 * views[0][:KNOWN]).tobytes()
    assert sorted(loaded.index_to_key[KNOWN:]) == WORDS[KNOWN:]
    assert (extension.kept, extension.added, extension.supplied) == (KNOWN, 400, {"left": 300, "right": 300})
    predicted, true = loaded[WORDS[KNOWN:1200]], 3 * views[0][KNOWN:1200]
    # Both means are over about a hundred words, so their difference has a standard error of 0.035.
    assert cosine(predicted, true) == pytest.approx(extension.quality["sources"]["left"]["cosine"], abs=0.1)
    assert cosine(predicted, true) > extension.quality["sources"]["left"]["chance"] + 0.1
    assert np.linalg.norm(predicted) == pytest.approx(np.linalg.norm(true), rel=0.05)


def test_every_row_of_the_target_keeps_its_number(extend, views, tmp_path):
    words = ["<pad>", "w1100", "cafe\u0301", "caf\xe9", "", *WORDS[:KNOWN], WORDS[0]]
    vectors = np.vstack([np.zeros_like(views[0][:2]), views[0][-3:], views[0][:KNOWN], -views[0][:1]])
    own = write_source(tmp_path / "own.parquet", words, vectors)
    added = extend(own, spread=False)
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["word"].to_pylist()[: len(words)] == words and table["word"].to_pylist().count("w1100") == 1
    assert np.stack(table["vector"].to_numpy())[: len(words)].tobytes() == vectors.tobytes()
    clean = extend(write_source(tmp_path / "clean.parquet", WORDS[:KNOWN], views[0][:KNOWN]), spread=False)
    np.testing.assert_allclose(added["w1101"], clean["w1101"], atol=1e-5)
    with pytest.raises(LlmeError, match="cannot hold the word '', so later rows would move"):
        extend(own, out="out.vec")


def test_two_sources_beat_either_alone(extended, views):
    extension, folder = extended
    both = slice(1200, 1400)
    together = cosine(rows_of(table_of(folder / "out.bin"), WORDS[both]), views[0][both])
    for name, view in (("left", views[1]), ("right", views[2])):
        assert together > cosine(extension.mapper.predict({name: view[both]}), views[0][both])


def test_the_record_names_each_new_words_sources(extended):
    lines = (extended[1] / "out.bin.sources.jsonl").read_text().splitlines()
    record = {entry["word"]: entry["sources"] for entry in map(json.loads, lines)}
    assert list(record) == list(table_of(extended[1] / "out.bin"))[KNOWN:]
    assert (record["w1100"], record["w1499"]) == ({"left": 1}, {"right": 1})
    assert record["w1300"].keys() == {"left", "right"}
    assert sum(record["w1300"].values()) == pytest.approx(1, abs=0.002)


def test_a_saved_mapper_repeats_the_files_vectors(extended, views):
    extension, folder = extended
    mapper = llme_dask.load_mapper(folder / "mapper.npz")
    assert (mapper.sources, mapper.dim, mapper.quality) == (("left", "right"), 16, extension.quality)
    left, right = views[1][KNOWN:].copy(), views[2][KNOWN:].copy()
    left[300:] = right[:100] = 0
    written = rows_of(table_of(folder / "out.bin"), WORDS[KNOWN:])
    np.testing.assert_allclose(mapper.predict({"left": left, "right": right}), written, atol=1e-3)
    np.testing.assert_allclose(mapper.predict({"left": left[0].tolist()}), written[0], atol=1e-3)
    assert not mapper.predict({"left": left[300:]}).any()
    assert mapper.predict({"left": left[:0]}).shape == (0, 16)


def test_every_released_mapper_format_still_predicts_the_same():
    stored = sorted(Path(__file__).with_name("stored").glob("format-*.npz"))
    assert len(stored) == _FORMAT
    for path in stored:
        expected = json.loads(path.with_suffix(".json").read_text())
        predicted = llme_dask.load_mapper(path).predict(expected["given"])
        np.testing.assert_allclose(predicted, expected["predicted"], atol=1e-4)


def test_opening_a_mapper_imports_no_dask(extended):
    code = "import sys, llme_dask; llme_dask.load_mapper(sys.argv[1]); print({'dask', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, extended[1] / "mapper.npz"], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.ones(12), "say whose"),
        ({"middle": np.ones(12)}, "no source 'middle'"),
        ({"left": np.ones(20)}, "12 dimensions"),
        ({"left": np.full(12, np.nan)}, "finite"),
        ({"left": np.ones((2, 12)), "right": np.ones((3, 20))}, "same number of rows"),
    ],
)
def test_predict_refuses_bad_vectors(extended, vectors, message):
    with pytest.raises(LlmeError, match=message):
        extended[0].mapper.predict(vectors)


def test_only_a_whole_mapper_is_opened(extended, files, tmp_path):
    whole = (extended[1] / "mapper.npz").read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[: len(whole) // 2])
    np.savez(tmp_path / "pickled.npz", about=np.array([{}]))
    for path in (tmp_path / "cut.npz", tmp_path / "pickled.npz", files[0]):
        with pytest.raises(LlmeError, match="not a saved mapper"):
            llme_dask.load_mapper(path)
    with pytest.raises(LlmeError, match="cannot read"):
        llme_dask.load_mapper(tmp_path / "absent.npz")


def test_a_word_list_as_users_save_it(extend, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr(log, "warning", warnings.append)
    (tmp_path / "words.txt").write_bytes("w1101\r\n\r\n w1150 \r\nw3\r\nnowhere\r\n".encode("utf-8-sig"))
    assert sorted(list(extend(words=tmp_path / "words.txt"))[KNOWN:]) == ["w1101", "w1150"]
    assert warnings == ["listed words that no source has were not added: 1, such as 'nowhere'"]


def test_nothing_to_add_writes_the_target(extend):
    assert list(extend(words=["w3"])) == WORDS[:KNOWN]


def test_a_new_word_never_displaces_a_phrase_of_the_target(extend, tmp_path, views):
    own = write_source(tmp_path / "own.parquet", ["new york", *WORDS[1:KNOWN]], views[0][:KNOWN])
    source = write_source(tmp_path / "source.parquet", ["new_york", *WORDS[1:]], views[1])
    assert np.array_equal(extend(own, [source], "out.vec")["new_york"], views[0][0])


def test_a_finished_result_gains_words_at_unit_length(extend, files, tmp_path, scheduler):
    result = llme_dask.run(files[:2], tmp_path / "merged", method="svd", dim=8, scheduler=scheduler)
    table = extend(tmp_path / "merged", files[2:], mapper="local")
    assert list(table)[: len(result)] == result.words
    assert np.array_equal(rows_of(table, result.words), result[result.words])
    np.testing.assert_allclose(np.linalg.norm(rows_of(table, WORDS[1400:]), axis=1), 1, atol=1e-5)


def test_a_work_folder_keeps_the_fit_until_the_target_changes(extend, tmp_path, views):
    first, fits = extend(work=tmp_path / "work"), tmp_path / "work" / "work" / "mapper"
    assert np.allclose(extend(work=tmp_path / "work", words=["w1101"])["w1101"], first["w1101"], atol=1e-5)
    assert len(list(fits.iterdir())) == 1
    flipped = write_source(tmp_path / "flipped.parquet", WORDS[:KNOWN], -3 * views[0][:KNOWN])
    assert np.allclose(extend(flipped, work=tmp_path / "work")["w1101"], -first["w1101"], atol=1e-3)


def test_too_few_shared_words_is_refused_with_the_count_and_nothing_is_written(extend, tmp_path, views):
    source = write_source(tmp_path / "few.txt", WORDS[KNOWN - 37 :], views[1][KNOWN - 37 :])
    with pytest.raises(LlmeError, match=r"^few shares only 37 of its 437 words .* at least 100"):
        extend(sources=[source])
    assert [path.name for path in tmp_path.iterdir()] == ["few.txt"]


def test_faults_in_the_request_are_refused_before_any_work(extend, files, tmp_path):
    faults = {
        "already an input": {"out": files[0]},
        "already an input or output": {"save_mapper": tmp_path / "out.parquet"},
        "is a folder": {"save_mapper": tmp_path},
        "must end in": {"out": "out.xyz"},
        "must be a list": {"sources": files[1]},
        "has a weight": {"sources": [{"path": files[1], "weight": 2}]},
        "no such file": {"own": tmp_path / "absent.txt"},
        "is empty": {"words": []},
        "no such option": {"dim": 3},
    }
    for message, options in faults.items():
        with pytest.raises(LlmeError, match=message):
            extend(**options)
    assert not list(tmp_path.iterdir())


def test_the_targets_sample_is_bounded_and_ignores_its_order(tmp_path, views, monkeypatch):
    monkeypatch.setattr(target, "SAMPLE_WORDS", 100)
    samples = []
    for starts in (range(0, 1500, 50), range(1450, -1, -50)):
        with (tmp_path / "spool").open("w+b") as spool:
            notes = target.TargetNotes(WORDS, spool, 0)
            for start in starts:
                notes.note(Batch(WORDS[start : start + 50], views[0][start : start + 50]))
            samples.append(notes.sample())
    assert len(samples[0].ids) == 100
    assert np.array_equal(samples[0].ids, samples[1].ids)
    assert np.array_equal(samples[0].vectors, views[0][samples[0].ids])


def test_the_command_takes_several_sources_after_one_from(files, tmp_path, scheduler):
    out = tmp_path / "out.vec"
    done = llme("extend", files[0], "--from", *files[1:], "-o", out, "--scheduler", scheduler)
    assert done.returncode == 0, done.stderr
    assert "Added 400 words to the target's 1,100" in done.stdout
    assert [line.split()[:3] for line in done.stdout.splitlines()[2:4]] == [
        ["left", "1,100", "300"],
        ["right", "1,100", "300"],
    ]
    assert [line.split()[-1] for line in done.stdout.splitlines()[2:4]] == ["local", "local"]
    assert "Do not trust" not in done.stdout
    assert len(KeyedVectors.load_word2vec_format(out)) == 1500


def test_reading_flags_spare_the_target_and_an_unrelated_source_is_called_out(tmp_path, views, scheduler):
    own = write_source(tmp_path / "own.txt", ["Paris", *WORDS[1:]], views[0])
    noise = write_source(tmp_path / "noise.txt", [word.upper() for word in WORDS], views[1][::-1])
    arguments = [own, f"--from={noise}", "--lowercase", "-t", "first=1400", "-o", str(tmp_path / "out.vec")]
    done = CliRunner().invoke(command, [*arguments, "--mapper", "ridge", "--scheduler", scheduler])
    assert "Added 101 words to the target's 1,400" in done.output
    assert "Do not trust the words from noise" in done.output
    assert Path(tmp_path / "out.vec").read_text().splitlines()[1].startswith("Paris ")


def test_a_target_after_from_is_not_mistaken_for_one(files, tmp_path):
    done = CliRunner().invoke(command, ["--from", *files, "-o", str(tmp_path / "out.vec")])
    assert done.exit_code == 2
    assert "TARGET first" in done.output
