"""However a run ends, its --texts cannot be read from the output folder."""

import shutil

import numpy as np
import pytest

import llme_dask
from llme_dask import LlmeError
from llme_dask.config.settings import Settings
from llme_dask.encoders.encoding import encode
from llme_dask.encoders.model import find_model
from llme_dask.engine.progress import Progress
from llme_dask.kernels.sealing import seal, unseal
from llme_dask.release import gate
from llme_dask.store import Folder, Output
from llme_dask.store.output import HeldBackError
from tests.engine.rig import command
from tests.knowledge.miniature import write_lesson
from tests.support import make_tables, write_source
from tests.text.traces import files_with


@pytest.fixture(scope="module")
def world(tmp_path_factory, scheduler):
    """A way to run, and the secrets: one of the texts, and the encoder's vector for it."""
    folder = tmp_path_factory.mktemp("privacy")
    words, vectors = make_tables(60, share=1)[0]
    source = write_source(folder / "source.txt", words, vectors)
    lesson = write_lesson(folder, words, 120)
    text = (folder / "texts.txt").read_text().splitlines()[0]
    model = find_model(Settings.checked({"encoder": lesson["encoder"]}).encoder[0])

    def run(out, **options):
        return llme_dask.run([source], out, method="avg", scheduler=scheduler, **lesson | options)

    return run, (text, encode(model, [text])[0])


@np.errstate(all="ignore")  # encrypted vectors are random bits
def traces(out, secrets):
    text, vector = secrets
    found = set()
    if files_with(out, text.encode()):
        found.add("text")
    for table in map(np.load, out.rglob("*.npy")):
        if table.shape[1:] == vector.shape and np.isclose(table, vector, atol=1e-3).all(axis=1).any():
            found.add("vector")
    if any(out.rglob("counts-*")):
        found.add("counts")
    return found


def after_stage(monkeypatch, stage, action):
    def finish(self, title, record):
        if record["stage"] == stage:
            action()

    monkeypatch.setattr(Progress, "finish", finish)


@pytest.mark.parametrize("error", [KeyboardInterrupt, LlmeError])
def test_a_run_that_is_stopped_or_fails_leaves_none_and_resumes_without_encoding(world, tmp_path, monkeypatch, error):
    run, secrets = world

    def stop():
        assert traces(tmp_path, secrets) == {"text", "vector", "counts"}
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        after_stage(patch, "fit", stop)
        run(tmp_path)
    assert traces(tmp_path, secrets) == set()
    stages = run(tmp_path).manifest["stages"]
    assert [stage["reused"] for stage in stages if stage["stage"] == "embed"] == [True]
    assert traces(tmp_path, secrets) == set()


def test_a_run_that_is_held_back_leaves_none(world, tmp_path, monkeypatch):
    run, secrets = world
    monkeypatch.setattr(gate, "faults", lambda *_: ["it has a fault"])
    with pytest.raises(HeldBackError):
        run(tmp_path)
    assert traces(tmp_path, secrets) == set()


def test_what_a_killed_run_left_goes_with_the_next_run_or_cleaning(world, tmp_path, monkeypatch):
    """A copy that is made in the middle of a run is what a kill would leave."""
    run, secrets = world
    killed = tmp_path / "killed"
    with monkeypatch.context() as patch:
        being_deleted = shutil.ignore_patterns("round-*")
        after_stage(patch, "fit", lambda: shutil.copytree(tmp_path / "out", killed, ignore=being_deleted))
        run(tmp_path / "out")
    cleaned = shutil.copytree(killed, tmp_path / "cleaned")
    assert traces(killed, secrets) == {"text", "vector", "counts"}
    command("clean", cleaned)
    assert traces(cleaned, secrets) == set()
    seen = []  # it must not wait for its own end, since it may be killed too
    after_stage(monkeypatch, "load", lambda: seen.append(traces(killed, secrets)))
    run(killed, texts=None)
    assert seen == [set()]


def test_a_task_that_outlives_its_run_cannot_write_after_the_removal(tmp_path, monkeypatch):
    remove = Output.remove_private_work
    with Output(Folder(str(tmp_path))).locked_for_run() as output:
        work = output.work("texts", "key")
        work.write_receipt("early.json", {})

        def remove_and_write_late(self):
            remove(self)
            with pytest.raises(LlmeError, match="no longer holds the lock"):
                work.write_receipt("late.json", {})

        monkeypatch.setattr(Output, "remove_private_work", remove_and_write_late)
    assert not (tmp_path / "work/texts").exists()


def test_only_its_own_text_unseals_a_vector():
    vectors = np.random.default_rng(0).standard_normal((200, 16), np.float32)
    texts = [f"text {number}" for number in range(200)]
    sealed = seal(vectors, texts)
    np.testing.assert_array_equal(unseal(sealed, texts), vectors)
    for attempt in (sealed, unseal(sealed, texts[::-1])):
        same_bits = np.unpackbits(attempt.view(np.uint8)) == np.unpackbits(vectors.view(np.uint8))
        assert same_bits.mean() == pytest.approx(0.5, abs=0.01)
