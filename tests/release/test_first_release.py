"""A user of release c62316e: every name in its docs/reference.md, and what it left on disk.

Nothing here follows a later rename. `stored/` is an output folder that the release wrote, less most of its work.
"""

import hashlib
import inspect
import json
import logging
import shutil
import uuid
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import llme_dask
from llme_dask.cli import main
from tests.support import make_tables, write_sources

STORED = Path(__file__).with_name("stored")
EARLIER, LATEST = "4ef26d5b16407dd0040b", "eac3b04d7c045ef98f61"

MERGE = """--method --dim --neighbours --search --recall --weight-solver --centre --no-centre --tolerance --max-rounds
    --svd-power --preset --seed"""
RESOURCE = "--workers --memory --scheduler"
RELEASE = "--align --gate-benchmarks --gate-margin"
SOURCE = """--format --encoding --member --word-list --tensor --values-per-row --first --keep --lowercase --strip-prefix
    --drop-phrases --allow-truncated --allow-pickle -s --source-option --config"""
SCORING = """--benchmarks --tasks --pairs --analogies --labelled --case --shared --covered-by --candidates
    --candidates-from --cache"""
FLAGS = {
    "run": f"--out {MERGE} {RELEASE} {RESOURCE} {SOURCE}",
    "plan": f"--out --json {MERGE} {RELEASE} {RESOURCE} {SOURCE}",
    "similar": "-n",
    "inspect": "--json",
    "export": f"--dim --spaces --float16 {SOURCE}",
    "convert": f"--spaces --float16 {SOURCE}",
    "neighbours": f"-o --out -k --neighbours --search --recall --seed --centre --work --workers --scheduler {SOURCE}",
    "extend": f"""--from -o --out --words --mapper --hidden-units --max-epochs --neighbours --max-shared --spread --seed
        --save-mapper --work --workers --scheduler -t --target-option {SOURCE}""",
    "evaluate": f"--mean --json {SCORING} {SOURCE}",
    "compare": f"--out --methods --ablate --sweep --words --json {MERGE} {RESOURCE} {SCORING} {SOURCE}",
    "report": f"--out --no-scores --words {SCORING}",
    "serve": f"""--sources --out --config --include --allow-removed --every --cron --settle --port --dashboard-port
        --api-url {MERGE} {RELEASE} {RESOURCE}""",
    "versions": "--use --json",
    "clean": "--keep --dry-run",
}
CHOICES = {
    "--method": ["anchored", "lle", "gcca", "svd", "conc", "avg", "1ton", "1ton+"],
    "--search": ["refined", "exact", "annoy"],
    "--weight-solver": ["exact", "adagrad"],
    "--preset": ["paper"],
}


def llme(*arguments, status=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome.stdout


def flags_of(name):
    return {flag: each for each in main.get_command(None, name).params for flag in each.opts + each.secondary_opts}


@pytest.mark.parametrize("name", FLAGS)
def test_every_command_has_its_flags(name):
    assert not set(FLAGS[name].split()) - flags_of(name).keys()


def test_every_choice_is_taken():
    for flag, choices in CHOICES.items():
        assert [flags_of("run")[flag].type.convert(choice, None, None) for choice in choices] == choices


def test_the_flows_have_their_names_and_parameters():
    full, watch = (getattr(import_module(f"llme_dask.flows.{name}"), name) for name in ("full", "watch"))
    options = {flag[2:].replace("-", "_") for flag in f"{MERGE} {RELEASE} {RESOURCE}".split()} - {"no_centre"}
    assert full.parameters.properties.keys() >= {"sources", "out", "config", "include", "allow_removed", *options}
    assert inspect.signature(watch.fn).parameters["deployment"].default == "meta-embed/full"
    assert (full.name, watch.name, "settle" in watch.parameters.properties) == ("meta-embed", "meta-embed", True)


def test_a_program_that_uses_the_python_names(scheduler, tmp_path, caplog):
    first, second, _ = write_sources(tmp_path, make_tables(400, share=0.8))
    (config := tmp_path / "llme.toml").write_text('out = "merged"\ndim = 6\nweight-solver = "exact"\nmax_rounds = 30\n')
    sources = [first, {"path": second, "weight": 2, "name": "ours"}]
    result = llme_dask.run(sources, config=config, neighbours=8, scheduler=scheduler)
    assert isinstance(result, llme_dask.Result)
    assert llme_dask.run(sources=sources, out=tmp_path / "merged", dim=6, neighbours=8).version == result.version

    vectors = llme_dask.load(path=tmp_path / "merged", case_fallback=True)
    word, other = vectors.words[:2]
    assert (vectors[word.upper()].dtype, vectors[[word, other]].shape, vectors.dim) == (np.float32, (2, 6), 6)
    assert (word in vectors, "unknown" in vectors, len(vectors)) == (True, False, len(list(vectors)))
    with pytest.raises(KeyError):
        vectors["unknown"]
    nearest = vectors.most_similar(word, n=3)
    assert nearest[0][1] == pytest.approx(vectors[word] @ vectors[nearest[0][0]], abs=1e-5)
    assert [name for name, _ in vectors.most_similar(vectors[word], 2)] == [word, nearest[0][0]]
    np.testing.assert_allclose(vectors.embed([word, "unknown"]), vectors[word], atol=1e-6)
    assert [name for words, _matrix in vectors.batches() for name in words] == list(vectors.words)
    assert vectors.rotation is None
    assert vectors.manifest.keys() >= {"format_version", "words", "dim", "settings", "sources", "overlap", "parts"}
    assert all(stage.keys() >= {"seconds", "peak_memory", "disk_bytes"} for stage in vectors.manifest["stages"])
    assert (tmp_path / "merged/LATEST").read_text().strip() == vectors.version
    part = tmp_path / "merged/versions" / vectors.version / "part-00000.parquet"
    assert {"word", "vector", "sources"} <= set(pq.read_schema(part).names)

    options = {"mapper": "ridge", "save_mapper": tmp_path / "mapper.npz", "scheduler": scheduler}
    done = llme_dask.extend(first, [second], tmp_path / "bigger.vec", work=tmp_path / "work", **options)
    assert (done.kept + done.added, done.supplied) == (len(vectors), {"source1": done.added})
    mapper = llme_dask.load_mapper(tmp_path / "mapper.npz")
    assert (mapper.sources, mapper.predict({"source1": np.ones(9)}).shape) == (("source1",), (mapper.dim,))
    assert mapper.quality["sources"]["source1"]["cosine"] == done.quality["sources"]["source1"]["cosine"]
    mapper.save(tmp_path / "again.npz")

    with pytest.raises(llme_dask.LlmeError):
        llme_dask.load(tmp_path / "missing")
    Path(first).write_text("a 1 2\na 3 4\nb 5 6\n")
    with caplog.at_level(logging.WARNING, "llme"):
        llme_dask.run([first], tmp_path / "repeats", method="avg", scheduler=scheduler)
    assert "llme" in {record.name for record in caplog.records}


def test_its_output_folder_opens_and_takes_a_new_version(scheduler, tmp_path):
    out = shutil.copytree(STORED / "out", tmp_path / "out")
    old = llme_dask.load(out)

    def listing():
        return [(row["version"], row["status"]) for row in json.loads(llme("versions", out, "--json"))]

    assert listing() == [(LATEST, "latest"), (EARLIER, "earlier")]
    assert old.rotation.shape == (4, 4)
    assert json.loads(llme("inspect", out, "--json"))["changes"]["previous"] == EARLIER
    assert old.most_similar("w0", 1)[0][0] in llme("similar", out, "w0", "-n", 1)
    llme("export", out, tmp_path / "old.txt")
    llme("convert", tmp_path / "old.txt", tmp_path / "old.parquet")
    assert pq.read_table(tmp_path / "old.parquet")["word"].to_pylist() == list(old.words)

    sources = [STORED / "a.txt", STORED / "b.txt"]
    llme("run", *sources, "--out", out, "--method=avg", "--seed=1", "--align", f"--scheduler={scheduler}")
    new = llme_dask.load(out)
    assert (new.manifest["changes"]["previous"], list(new.words)) == (LATEST, list(old.words))
    np.testing.assert_allclose(new[new.words], old[old.words], atol=1e-4)
    llme("versions", out, "--use", EARLIER[:6])
    llme("clean", out, "--keep=2")
    assert listing() == [(EARLIER, "latest"), (new.version, "earlier")]
    llme("versions", out, "--use=none", status=1)
    llme("versions", out, "--no-such-flag", status=2)


def test_its_watchers_state_starts_no_run_until_a_source_changes(tmp_path):
    def key(*values):
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:20]

    out, (source, *_) = (
        shutil.copytree(STORED / "out", tmp_path / "out"),
        write_sources(tmp_path / "in", make_tables()[:1]),
    )
    (config := tmp_path / "llme.toml").write_text("dim = 4\n")
    given = {"sources": str(tmp_path / "in"), "out": str(out), "config": str(config), "allow_removed": False}
    status = Path(source).stat()
    state = {
        "sources": {
            source: key([list(map(str, (status.st_size, status.st_mtime, status.st_ctime, None, None, None)))])
        },
        "settings": key("{'dim': 4, 'sources': []}", given),
        "tries": 1,
        "ended": {"state": "Completed", "message": "Done.", "retry": False, "time": 1798373378.5},
        "run_id": str(uuid.uuid4()),
        "run_name": "calm-otter",
    }
    (out / "watch").mkdir()
    (out / "watch/state.json").write_text(json.dumps(state))
    deployment = SimpleNamespace(id=1, parameters=given | {"include": None, "scheduler": "tcp://127.0.0.1:8786"})
    prefect = SimpleNamespace(
        read_deployment_by_name=lambda name: deployment,
        create_flow_run_from_deployment=lambda *arguments, **options: SimpleNamespace(id=uuid.uuid4(), name="next"),
    )
    watcher = import_module("llme_dask.flows.watch").Watcher
    assert watcher(prefect, "meta-embed/full", 0).look() == "Nothing has changed."
    Path(source).write_text("a 1 2\n")
    assert watcher(prefect, "meta-embed/full", 0).look() == f"Started run next: changed {source}."
