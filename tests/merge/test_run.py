import io
import logging
from contextlib import nullcontext

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import llme_dask
from llme_dask import LlmeError
from llme_dask.cli import main
from llme_dask.config.job import make_job
from llme_dask.config.methods import METHODS
from llme_dask.config.resources import Resources
from llme_dask.engine.cluster import connect
from llme_dask.errors import without_secrets
from llme_dask.stages.index.neighbours import SMALL_SOURCE
from llme_dask.store.output import HeldBackError
from tests.support import built_stages, cosines, llme, make_tables, write_source, write_sources

SMALL = {"dim": 8, "neighbours": 10}


@pytest.fixture
def merge(tmp_path, scheduler):
    def run(sources, out="out", **options):
        return llme_dask.run(sources, tmp_path / out, scheduler=scheduler, **SMALL | options)

    return run


def per_source(stages):
    return {(stage, source) for stage, source in stages if source}


def test_a_new_source_loads_and_indexes_none_of_the_others_again(tmp_path, merge):
    sources = write_sources(tmp_path)
    merge(sources[:2])
    built = {pair for pair in per_source(built_stages(merge(sources))) if pair[0] not in ("shard", "neighbours")}
    assert built == {("load", "source2"), ("prepare", "source2"), ("index", "source2")}


def test_a_changed_setting_redoes_only_what_it_affects(tmp_path, merge):
    sources = write_sources(tmp_path)
    first = merge(sources)
    assert merge(sources).version == first.version
    after_dim = {stage for stage, _ in built_stages(merge(sources, dim=6))}
    assert "publish" in after_dim
    assert not list(tmp_path.glob("out/work/shard/*/*"))
    assert not after_dim & {"load", "index", "neighbours", "weights"}
    after_k = {stage for stage, _ in built_stages(merge(sources, neighbours=7))}
    assert after_k >= {"neighbours", "weights"}
    assert not after_k & {"load", "prepare", "index"}


def test_one_seed_gives_one_result_whatever_the_workers_and_memory(tmp_path, merge):
    sources = write_sources(tmp_path, make_tables(SMALL_SOURCE + 2000, (24, 30), share=0.95), ".parquet")
    shared = merge(sources, dim=20)
    command = llme("run", *sources, "--out", tmp_path / "one", "--dim=20", "--neighbours=10", "--workers=1")
    assert command.returncode == 0, command.stderr
    assert "Dask dashboard: http://127.0.0.1:" in command.stderr
    alone = llme_dask.load(tmp_path / "one")
    assert all(0.9 <= stage["recall"] < 1 for stage in alone.manifest["stages"] if stage["stage"] == "neighbours")
    assert alone.words == shared.words
    np.testing.assert_allclose(cosines(alone, alone.words[::20]), cosines(shared, alone.words[::20]), atol=1e-3)


@pytest.mark.parametrize(("search", "exact"), [("refined", True), ("annoy", False)])
def test_a_small_source_misses_no_neighbour_unless_annoy_is_asked_for(tmp_path, merge, search, exact):
    sources = write_sources(tmp_path, make_tables(3000, [24], share=1), ".parquet")
    stages = merge(sources, search=search, recall=0.5).manifest["stages"]
    assert [stage["recall"] == 1 for stage in stages if stage["stage"] == "neighbours"] == [exact]


@pytest.mark.parametrize("search", ["annoy", "exact"])
def test_neighbours_command(tmp_path, scheduler, search):
    ((words, vectors),) = make_tables(500, [12])
    arguments = [write_source(tmp_path / "a.txt", words, vectors), "-k", "5", "-o", str(tmp_path / "near.parquet")]
    outcome = CliRunner().invoke(main, ["neighbours", *arguments, "--search", search, "--scheduler", scheduler])
    assert outcome.exit_code == 0, outcome.output
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    table = pq.read_table(tmp_path / "near.parquet")
    assert table["word"].to_pylist() == words
    agreement = np.mean(table["neighbours"].to_pylist() == np.argsort(-unit @ unit.T, axis=1)[:, 1:6])
    assert agreement >= (1 if search == "exact" else 0.8)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.txt", "near.parquet"]


def built(run, held_back):
    """The version that `run` writes. Sources that agree on nothing give one, but it is not published."""
    if not held_back:
        return run()
    with pytest.raises(HeldBackError, match="do not agree") as caught:
        run()
    return llme_dask.Result(caught.value.version)


def odd_sources():
    first, second, _ = make_tables()
    return {
        "one source": [first],
        "two copies": [first, first],
        "fewer words than k": [first, (second[0][:4], second[1][:4])],
        "a single word": [first, (first[0][:1], second[1][:1])],
        "many identical vectors": [first, (second[0], second[1][np.arange(len(second[0])) % 3])],
        "all vectors identical": [first, (second[0], np.ones_like(second[1]))],
    }


@pytest.mark.parametrize("method", ["anchored", "lle"])
@pytest.mark.parametrize("case", odd_sources())
@pytest.mark.usefixtures("without_dask")
def test_odd_sources_give_unit_vectors_for_every_word(tmp_path, merge, case, method):
    tables = odd_sources()[case]
    held_back = "identical" in case
    result = built(lambda: merge(write_sources(tmp_path, tables), method=method), held_back)
    assert set(result) == {word for words, _ in tables for word in words}
    np.testing.assert_allclose(np.linalg.norm(result[result.words], axis=1), 1, atol=1e-5)


def test_stopping_short_is_said_plainly(tmp_path, merge, monkeypatch):
    warnings = []
    monkeypatch.setattr(llme_dask.errors.log, "warning", warnings.append)
    result = merge(write_sources(tmp_path), method="lle", tolerance=1e-9, max_rounds=1)
    assert "short of the tolerance" in warnings[0]
    assert [stage["converged"] for stage in result.manifest["stages"] if stage["stage"] == "solve"] == [False]


def test_bad_jobs_are_refused_and_leave_the_last_result(tmp_path, merge):
    sources = write_sources(tmp_path)
    version = merge(sources).version
    stranger = write_source(tmp_path / "stranger.txt", ["x", "y"], np.eye(2))
    few = write_source(tmp_path / "few.txt", ["x", "y"], np.eye(2, 40))
    for given, options, message in [
        ([*sources, tmp_path / "absent.txt"], {}, "absent.txt"),
        (sources, {"dim": 37}, "36 dimensions"),
        ([few], {}, "have only 2"),
        ([*sources, stranger], {}, "no word of stranger is in source0 or source1 or source2"),
        (sources, {"memory": "100MiB", "dim": 7}, r"needs .* and 100.0 MiB is allowed; raise --memory"),
        (sources, {"neighbors": 3}, "neighbors: there is no such option"),
        (sources, {"dim": 0}, "dim: "),
    ]:
        with pytest.raises(LlmeError, match=message):
            merge(given, **options)
    assert llme_dask.load(tmp_path / "out").version == version


def test_config_flags_and_preset_combine(tmp_path):
    config = tmp_path / "job.toml"
    config.write_text(
        '\ufeffout = "o"\npreset = "paper"\nsvd-power = 1\ndim = 5\n[[sources]]\npath = "a.txt"\nweight = 8\n'
    )
    job = make_job([], None, config=config, dim=7, neighbours=20, method=None)
    assert (job.out, job.sources[0].path, job.sources[0].weight) == (f"{tmp_path}/o", f"{tmp_path}/a.txt", 8)
    chosen = job.settings
    assert (chosen.dim, chosen.neighbours, chosen.method, chosen.centre, chosen.svd_power) == (7, 20, "lle", False, 1)
    given = make_job([tmp_path / "a.txt", "x/a.txt", "y/a.txt"], "o", config=config).sources
    assert [(source.name, source.weight) for source in given] == [("a", 8), ("a-2", 1), ("a-3", 1)]


def test_a_result_keeps_no_password_or_signature():
    assert without_secrets("https://me:p%40ss@host:8/a@b.txt?sig=1") == "https://host:8/a@b.txt"
    assert without_secrets("/data/me@work/what?.txt") == "/data/me@work/what?.txt"


@pytest.mark.parametrize("local", [True, False])
def test_only_dasks_own_log_is_silenced(scheduler, monkeypatch, local):
    shared = logging.StreamHandler(io.StringIO())
    for name in ("distributed", "caller"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [shared])
    with connect(Resources(workers=1) if local else Resources(scheduler=scheduler)):
        logging.getLogger("distributed.client").error("noise")
        logging.getLogger("caller").error("news")
    assert shared.stream.getvalue() == "news\n"


@pytest.mark.parametrize(("shared", "warned"), [(1, True), (30, True), (120, False)])
@pytest.mark.usefixtures("without_dask")
def test_sources_that_share_few_words_get_a_warning(tmp_path, merge, caplog, shared, warned):
    first, second, _ = make_tables(400, share=1)
    tables = [(first[0][:200], first[1][:200]), (second[0][200 - shared :], second[1][200 - shared :])]
    with pytest.raises(LlmeError, match="held back") if warned else nullcontext():
        merge(write_sources(tmp_path, tables), method="gcca")
    assert ("source1 shares fewer than 100 words with source0" in caplog.text) == warned


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.usefixtures("without_dask")
def test_sources_of_equal_vectors_give_a_result(tmp_path, merge, caplog, method, count):
    tables = [([f"w{n}" for n in range(300)], np.full((300, 12), value + 0.5)) for value in range(count)]
    held_back = count == 2 and method in ("anchored", "lle", "gcca")
    result = built(lambda: merge(write_sources(tmp_path, tables), method=method, dim=4, max_rounds=2), held_back)
    np.testing.assert_allclose(np.linalg.norm(result[result.words], axis=1), 1, atol=1e-5)
    assert ("source0 gives every word the same vector" in caplog.text) == (method in ("anchored", "lle", "gcca"))
