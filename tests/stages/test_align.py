"""Alignment with the previous version, against SciPy's Procrustes solution."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import orthogonal_procrustes

import llme_dask
from llme_dask import LlmeError
from llme_dask.kernels.procrustes import best_rotation, cross_product
from llme_dask.release import checks
from llme_dask.stages.publish import align
from llme_dask.stages.publish import version as publish
from llme_dask.store.output import HeldBackError
from tests.engine.rig import QUICK, command
from tests.support import make_tables, write_source, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


@pytest.fixture
def merge(scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "PUBLISHED_PART_ROWS", 100)  # several parts, whose bounds differ between versions

    def run(sources, out="out", **options):
        return llme_dask.run(sources, tmp_path / out, scheduler=scheduler, **QUICK | {"align": True} | options)

    return run


@pytest.fixture
def three(tmp_path):
    return write_sources(tmp_path, make_tables(share=0.6))


def aligned_with(out):
    return {version["aligned_with"] for version in json.loads(command("versions", out, "--json").stdout)}


def nearest(result, words):
    scores = result[words] @ result[words].T - 3 * np.eye(len(words))
    return dict(zip(words, ({words[n] for n in row} for row in np.argsort(-scores)[:, :10]), strict=True))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.integers(1, 9), st.integers(0, 40))
def test_partitions_give_the_whole_problems_rotation(seed, dim, cut):
    new, old = np.random.default_rng(seed).standard_normal((2, 40, dim))
    rotation, agreement = best_rotation(cross_product(new[:cut], old[:cut]) + cross_product(new[cut:], old[cut:]))
    np.testing.assert_allclose(rotation, orthogonal_procrustes(new, old)[0], atol=1e-8)
    assert agreement == pytest.approx((new @ rotation * old).sum())


def test_a_sample_of_many_words_gives_nearly_the_best_rotation(merge, three, monkeypatch):
    monkeypatch.setattr(align, "_FITTED_WORDS", 60)
    old, new = merge(three[:2], method="gcca"), merge(three, method="gcca")
    before, after = old[old.words], new[old.words]
    reached, best = np.vecdot(after, before).mean(), orthogonal_procrustes(after, before)[1] / len(old)
    assert best - 0.01 < reached < best - 1e-5
    assert new.manifest["changes"]["mean_cosine"] == pytest.approx(reached, abs=0.03)


@pytest.mark.parametrize("method", ["gcca", "anchored"])
def test_rows_are_kept_and_the_space_is_rotated(merge, three, tmp_path, method):
    options = {"method": method, "neighbours": 8}
    old, new, free = merge(three[:2], **options), merge(three[1:], **options), merge(three[1:], "free", **options)
    kept, lost = [word for word in free.words if word in old], [word for word in old.words if word not in free]
    gained = [word for word in free.words if word not in old]
    assert lost and gained
    assert new.words == old.words + gained
    assert (old.rotation, free.rotation) == (None, None)

    rotation = orthogonal_procrustes(free[kept].astype(float), old[kept].astype(float))[0]
    np.testing.assert_allclose(new.rotation, rotation, atol=1e-4)
    np.testing.assert_allclose(new[free.words], free[free.words] @ rotation, atol=1e-4)
    np.testing.assert_array_equal(new[lost], old[lost])
    table = pq.read_table(sorted((tmp_path / "out/versions" / new.version).glob("*.parquet"))).to_pydict()
    assert [word for word, sources in zip(table["word"], table["sources"], strict=True) if not sources] == lost

    changes, before, after = new.manifest["changes"], nearest(old, kept), nearest(new, kept)
    shares = {word: len(before[word] & after[word]) / 10 for word in kept}
    assert [changes[name] for name in ("previous", "gained", "lost")] == [old.version, len(gained), len(lost)]
    assert changes["mean_cosine"] == pytest.approx((new[kept] * old[kept]).sum(axis=1).mean(), abs=1e-5)
    assert changes["neighbours"]["share_kept"] == pytest.approx(np.mean(list(shares.values())), abs=1e-3)
    assert changes["neighbours"]["moved_most"][0]["word"] == min(shares, key=shares.get)
    assert aligned_with(tmp_path / "out") == {None, old.version}
    assert f"Words lost: {len(lost)} ({lost[0]}, " in command("inspect", tmp_path / "out").output


def test_a_second_run_is_rotated_by_default(merge, three):
    old, new, free = (merge(three[:2], align=None), merge(three[1:], align=None), merge(three[1:], align=False))
    kept = [word for word in free.words if word in old]
    rotation = orthogonal_procrustes(free[kept].astype(float), old[kept].astype(float))[0]
    assert (new.words, free.rotation, new.retired.any()) == (free.words, None, False)
    np.testing.assert_allclose(new[free.words], free[free.words] @ rotation, atol=1e-4)
    assert (new[kept] * old[kept]).sum(axis=1).mean() > 0.8


def test_a_run_without_align_drops_the_retired_words(merge, three):
    merge(three[:2])
    aligned, plain = merge(three[1:]), merge(three[1:], align=None)
    assert set(aligned.words) - set(plain.words) == set(np.array(aligned.words)[aligned.retired]) != set()
    np.testing.assert_allclose(plain[plain.words], aligned[plain.words], atol=1e-4)
    assert merge(three[1:], align=None).version == merge(three[1:]).version == plain.version


@pytest.mark.parametrize("in_frequency_order", [True, False])
def test_kept_rows_change_no_rank(merge, tmp_path, in_frequency_order):
    _, vectors = make_tables(share=1)[0]
    words = ["the", *(f"{n * 127 % 300}{'w' * (n // 30 if in_frequency_order else 1)}" for n in range(1, 300))]
    merge([write_source(tmp_path / "a.txt", words[1:], vectors[1:])])
    sources = [write_source(tmp_path / "a.txt", words[:50] + words[60:], np.delete(vectors, range(50, 60), 0))]
    new, fresh = merge(sources, fresh=True), merge(sources, "fresh")
    assert new.manifest["overlap"]["frequency_order"] == [in_frequency_order]
    assert (new.words[-1], fresh.words[0]) == ("the", "the")
    assert new.words_at(new.common_rows) == fresh.words_at(fresh.common_rows)
    assert sorted(new.ranks[new.retired]) == list(range(290, 300))
    assert fresh.ranks[0] == 0 or not in_frequency_order


def test_a_retired_word_is_nobodys_neighbour(merge, three):
    old, new = merge(three[:2]), merge(three[1:])
    live = [word for word, retired in zip(new.words, new.retired, strict=True) if not retired]
    queries = [*(word for word in old.words if word not in live)][:5] + live[:5]
    for word, together in zip(queries, new.neighbours(queries, 10), strict=True):
        expected = [live[row] for row in np.argsort(-new[live] @ new[word]) if live[row] != word]
        assert [other for other, _ in together] == expected[:10]
        assert {other for other, _ in new.most_similar(word, 1000)} == set(expected)


def test_an_arrival_keeps_a_dimension_that_was_left_out(merge, three, monkeypatch):
    monkeypatch.setattr(checks, "MOST_SEARCH_CHANGE", 1)  # half of these dimensions are noise, which any arrival stirs
    old, new = merge(three[:2], dim=None), merge(three, dim=None)
    assert (old.dim, new.dim, merge(three, dim=None, align=False).dim) == (21, 21, 36)


def test_a_lost_word_returns_to_its_row(merge, three):
    first, second, third = merge(three[:2]), merge(three[1:]), merge(three)
    assert third.words == second.words
    assert third.words[: len(first)] == first.words
    changes = third.manifest["changes"]
    assert (changes["gained"], changes["lost"], changes["retired"]) == (second.manifest["changes"]["lost"], 0, 0)


@pytest.mark.parametrize("dim", [5, 11])
def test_another_dimension_keeps_the_rows_and_skips_the_rotation(merge, three, scheduler, tmp_path, dim):
    old, free = merge(three[:2]), merge(three[1:], "free", dim=dim)
    flags = ["--align", "--method=gcca", f"--dim={dim}", f"--scheduler={scheduler}"]
    outcome = command("run", *three[1:], "--out", tmp_path / "out", *flags)
    assert outcome.exit_code == 1
    assert f"is not aligned with version {old.version}, as the dimension went from 8 to {dim}" in outcome.stderr
    command(*outcome.stderr.partition("To publish it anyway: llme ")[2].split())
    assert f"Not aligned, as the dimension went from 8 to {dim}." in command("inspect", tmp_path / "out").stdout
    assert aligned_with(tmp_path / "out") == {None}
    new = llme_dask.load(tmp_path / "out")
    assert (new.words[: len(old)], new.rotation) == (old.words, None)
    np.testing.assert_allclose(new[free.words], free[free.words], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(new[new.words], axis=1), 1, atol=1e-5)
    # A retired word is still found among the words that it used to be near.
    lost, kept = [word for word in old.words if word not in free], [word for word in old.words if word in free]
    assert np.corrcoef((old[lost] @ old[kept].T).ravel(), (new[lost] @ new[kept].T).ravel())[0, 1] > 0.6


def test_versions_that_share_no_word(merge, three, tmp_path, caplog):
    words, vectors = make_tables()[0]
    old, other = merge(three[:1]), write_source(tmp_path / "other.txt", [f"x{w}" for w in words], vectors)
    with pytest.raises(HeldBackError, match="the two share 0 words") as held:
        merge([other])
    new = llme_dask.load(held.value.version.url)
    assert (new.words[: len(old)], len(new)) == (old.words, len(old) + len(words))
    assert np.isfinite(new[new.words]).all()
    assert (new.manifest["changes"]["mean_cosine"], new.manifest["changes"]["neighbours"]) == (None, None)
    assert len(merge([other], align=None)) == len(words)
    assert f"not aligned with {old.version}, as the two share 0 words" in caplog.text
    assert aligned_with(tmp_path / "out") == {None}
    assert "Words gained" in command("inspect", tmp_path / "out").output


def test_no_change_makes_no_version_and_going_back_changes_the_base(merge, three, tmp_path):
    first, second, third = merge(three[:1]), merge(three[:2]), merge(three)
    assert merge(three).version == merge(three, align=None).version == third.version
    assert third.manifest["changes"]["previous"] == second.version
    command("versions", tmp_path / "out", "--use", first.version)
    assert merge(three[::2]).manifest["changes"]["previous"] == first.version


def test_a_damaged_latest_is_rebuilt_but_never_aligned_with(merge, three, tmp_path):
    merge(three[:2])
    second = merge(three[1:])
    expected = second[second.words]
    (tmp_path / "out/versions" / second.version / "part-00001.parquet").unlink()
    with pytest.raises(LlmeError, match=f"{second.version}, is damaged"):
        merge(three)
    again = merge(three[1:])
    assert again.version == second.version
    np.testing.assert_array_equal(again[again.words], expected)
