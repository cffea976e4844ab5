"""Versions, going back, cleaning and the gate."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xxhash
from scipy.stats import spearmanr

import llme_dask
from llme_dask import LlmeError
from llme_dask.compare.study import build_study, plan_study
from llme_dask.config.job import make_job
from llme_dask.engine.context import open_job
from llme_dask.evaluation.task import Outcome
from llme_dask.release.gate import falls
from tests.engine.rig import QUICK, command
from tests.support import built_stages, make_tables, write_source, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


@pytest.fixture
def merge(scheduler, tmp_path):
    return lambda sources, **options: llme_dask.run(sources, tmp_path / "out", scheduler=scheduler, **QUICK | options)


@pytest.fixture
def three(tmp_path):
    return write_sources(tmp_path)


def listing(out):
    return [(row["version"], row["status"]) for row in json.loads(command("versions", out, "--json").stdout)]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_going_back_and_forth(merge, three, tmp_path):
    out, first, second = tmp_path / "out", merge(three[:2]), merge(three)
    assert listing(out) == [(second.version, "latest"), (first.version, "earlier")]
    made = files_in(out / "versions")
    assert "is now the latest" in command("versions", out, "--use", first.version[:7].upper()).stderr
    assert llme_dask.load(out).version == first.version
    assert command("versions", out).stdout.splitlines()[1].split()[:2] == [first.version, "latest"]
    command("versions", out, "--use", second.version)
    assert merge(three).version == second.version
    assert files_in(out / "versions") == made
    assert merge(three[:2]).words == first.words  # a step forward rejects nothing


@pytest.mark.parametrize("align", [True, False])
def test_going_back_holds(merge, three, tmp_path, align):
    out, first, *later = tmp_path / "out", merge(three[:2]), merge(three[1:]), merge(three, align=True)
    command("versions", out, "--use", first.version)
    assert command("versions", out).stdout.count("rejected") == 2
    command("clean", out, "--keep=1")
    Path(three[0]).touch()
    for sources, rejected in zip((three[1:], three), later, strict=True):
        with pytest.raises(LlmeError, match=f"you went back from version {rejected.version}") as held:
            merge(sources, align=align)
    assert first.is_latest
    command("versions", out, "--use", held.value.version.name)
    assert not first.is_latest
    assert merge(three, align=align).version == held.value.version.name


def test_a_pinned_version_outlasts_cleaning(merge, three, tmp_path):
    out, first, second = tmp_path / "out", merge(three[:2]), merge(three)
    command("versions", out, "--pin", first.version[:8])
    command("clean", out, "--keep=1", "--unpublished")
    assert llme_dask.load(out, version=first.version[:8]).words == first.words
    assert [row["pinned"] for row in json.loads(command("versions", out, "--json").stdout)] == [False, True]
    command("versions", out, "--unpin", first.version)
    command("clean", out, "--keep=1")
    assert [path.name for path in (out / "versions").iterdir()] == [second.version]
    with pytest.raises(LlmeError, match="has no version"):
        llme_dask.load(out, version=first.version)


def test_a_copied_version_is_its_own_latest(merge, three, tmp_path):
    first, _ = merge(three[:2]), merge(three)
    assert llme_dask.load(shutil.copytree(first.folder.url, tmp_path / "copy/versions/v")).is_latest


def test_published_files_are_read_only(merge, exam):
    version = Path(merge(exam[:1], gate_benchmarks=exam[2]).folder.url)
    assert {path.stat().st_mode & 0o222 for path in version.iterdir()} == {0}


def test_going_back_needs_one_sound_version(merge, three, tmp_path):
    out, first, second = tmp_path / "out", merge(three[:2]), merge(three)
    (out / "versions" / first.version / "part-00000.parquet").unlink()
    for wanted, message in {
        "z": "has no version 'z'",
        "": "has no version",
        "../x": "has no",
        first.version: "damaged",
    }.items():
        refused = command("versions", out, "--use", wanted)
        assert (refused.exit_code, message in refused.output) == (1, True)
    assert llme_dask.load(out).version == second.version


@pytest.mark.parametrize("name", ["versions", "clean"])
def test_other_folders_are_left_alone(name, tmp_path):
    (theirs := tmp_path / "work/load" / ("0" * 20)).mkdir(parents=True)
    (theirs / "notes").write_text("theirs")
    before = files_in(tmp_path)
    for folder in (tmp_path, tmp_path / "missing", theirs / "notes"):
        assert command(name, folder).output == f"Error: {folder} is not an output folder of llme\n"
    assert files_in(tmp_path) == before


def test_clean(merge, three, tmp_path):
    out, (first, second, third) = tmp_path / "out", (merge(sources) for sources in (three[:2], three[1:], three))
    command("versions", out, "--use", first.version)
    partial = [
        ".LATEST.1.partial",
        f"versions/{first.version}/.part.1.partial",
        f"versions/{'0' * 20}/part-00000.parquet",
    ]
    spared = [
        "watch/state.json",
        "report.html",
        "score-cache/a",
        f"versions/{second.version}/report.html",
        "work/notes",
    ]
    for name in partial + spared:
        (out / name).parent.mkdir(exist_ok=True)
        (out / name).write_text("x")
    before, expected = files_in(out), second[second.words]

    planned = command("clean", out, "--dry-run").output
    assert files_in(out) == before
    assert command("clean", out).output == planned.replace("Would remove", "Removed")
    assert listing(out) == [(first.version, "latest"), (third.version, "earlier")]
    after = files_in(out)
    assert (after.keys() & {*partial, *spared}) == set(spared)
    assert not any(
        stage["key"] in name for name in after for stage in second.manifest["stages"] if stage["stage"] == "union"
    )
    np.testing.assert_array_equal(second[second.words], expected)  # an open reader is not disturbed
    assert command("clean", out).output == "Nothing to remove.\n"

    command("clean", out, "--keep=1")
    assert listing(out) == [(first.version, "latest")]
    assert {source for _, source in built_stages(merge(three, dim=7))} == {"source2", None}
    assert command("clean", out, "--keep=0").exit_code == 2


def test_clean_keeps_what_compare_built_unless_told(merge, three, scheduler, tmp_path):
    out, latest = tmp_path / "out", merge(three[:2])
    with open_job(make_job(three, out, scheduler=scheduler, **QUICK)) as context:
        (row,), _ = build_study(context, plan_study(context.job, ["gcca"], False, []))
    built = llme_dask.load(row.source.path).version
    assert command("clean", out, "--keep=1").output == "Nothing to remove.\n"
    assert listing(out) == [(latest.version, "latest"), (built, "unpublished")]
    command("clean", out, "--unpublished")
    assert listing(out) == [(latest.version, "latest")]


def test_clean_spares_everything_while_the_latest_is_damaged(merge, three, tmp_path):
    out, _, latest = tmp_path / "out", merge(three[:2]), merge(three)
    latest.folder.write_text("manifest.json", "{")
    before = files_in(out)
    assert "is damaged" in command("clean", out, "--keep=1").output
    assert files_in(out) == before
    assert merge(three).words == latest.words


def test_a_stage_rebuilt_with_other_bytes_is_not_mixed_with_its_old_children(merge, three, tmp_path):
    """As when another CPU rounds differently: the parent is sound, but not what its children were made from."""
    out, _ = tmp_path / "out", merge(three)
    shutil.rmtree(out / "versions")
    own = min((out / "work/prepare").iterdir())
    stored = next(own.glob("*.npy"))
    np.save(stored, np.load(stored) * np.float32(1.0000002))
    done = json.loads((own / "done.json").read_text())
    done["files"][stored.name]["xxh3"] = xxhash.xxh3_64_hexdigest(stored.read_bytes())
    (own / "done.json").write_text(json.dumps(done))
    built = {stage for stage, _ in built_stages(merge(three))}
    assert "gcca" in built
    assert "prepare" not in built


@pytest.fixture
def exam(tmp_path):
    """A source, a heavy source of noise, and pairs rated by the first one's cosines."""
    (words, vectors), rng = make_tables(share=1)[0], np.random.default_rng(0)
    good = write_source(tmp_path / "good.txt", words, vectors)
    noise = {"path": write_source(tmp_path / "noise.txt", words, rng.standard_normal(vectors.shape)), "weight": 50}
    unit = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    pairs = [(words[a], words[b], round(float(unit[a] @ unit[b]), 4)) for a, b in rng.permutation(300).reshape(-1, 2)]
    (folder := tmp_path / "tasks").mkdir()
    (folder / "own_pairs.txt").write_text("".join("\t".join(map(str, pair)) + "\n" for pair in pairs))
    return good, noise, str(folder), pairs


def test_the_gate(merge, exam, tmp_path):
    out, (good, noise, tasks, pairs) = tmp_path / "out", exam
    options = {"gate_benchmarks": tasks, "method": "conc"}
    first = merge([good], **options)
    expected = spearmanr([first[a] @ first[b] for a, b, _ in pairs], [rating for _, _, rating in pairs]).statistic
    assert first.manifest["scores"] == {"own": pytest.approx(100 * expected, abs=0.01)}

    for _attempt in range(2):
        with pytest.raises(
            LlmeError, match=rf"mean score fell from {100 * expected:.1f}\d .* below version {first.version}"
        ):
            merge([good, noise], **options)
        assert llme_dask.load(out).version == first.version
    (_, (held, status)) = listing(out)
    assert status == "held back"
    assert f"{held} is held back: its mean score" in command("versions", out).output
    assert llme_dask.load(out / "versions" / held).manifest["scores"]["own"] < 50

    assert merge([good, noise], gate_margin=200, **options).version == held
    assert "Mean score" in command("inspect", out).output
    assert merge([good], **options).manifest["scores"]["own"] > 90
    assert [status for _, status in listing(out)] == ["latest", "earlier", "earlier"]


def test_the_gate_sees_one_task_fall_while_the_mean_rises():
    def accuracy(right, count):
        return Outcome(right / count, 1, np.arange(count) < right)

    old = {"own": accuracy(755, 1000), "other": accuracy(500, 1000), "tiny": accuracy(15, 20)}
    new = {"own": accuracy(704, 1000), "other": accuracy(700, 1000), "tiny": accuracy(13, 20)}
    assert falls(new, old, 0.5) == ["its score on own fell from 75.50 to 70.40"]  # two items of twenty are noise
    assert falls(new, old, 6) == []


def test_the_gate_scores_a_latest_that_had_no_scores(merge, exam, tmp_path):
    good, noise, tasks, _ = exam
    first = merge([good], method="conc")
    with pytest.raises(LlmeError, match="held back"):
        merge([good, noise], method="conc", gate_benchmarks=tasks)
    assert llme_dask.load(tmp_path / "out").manifest == first.manifest


def test_missing_benchmarks_are_refused_before_any_work(merge, three, tmp_path):
    with pytest.raises(LlmeError, match="does not exist"):
        merge(three, gate_benchmarks=str(tmp_path / "missing"))
    assert not Path(tmp_path / "out").exists()
