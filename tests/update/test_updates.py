"""An update changes only what it must, and comes near a fresh merge of the same sources."""

import json
import re
import shutil

import numpy as np
import pytest

import llme_dask
from llme_dask.partitions.loaded import Sharded
from llme_dask.store import folder
from llme_dask.store.output import HeldBackError
from tests.engine.rig import command
from tests.knowledge.miniature import write_encoder, write_lesson
from tests.languages import toy
from tests.support import write_source
from tests.update.shop import OPTIONS, agreement, is_update, parquet_rows


def stage(result, name):
    return next(record for record in result.manifest["stages"] if record["stage"] == name)


def disk_bytes(path):
    return sum({file.stat().st_ino: file.stat().st_size for file in path.rglob("*") if file.is_file()}.values())


@pytest.mark.parametrize("align", [None, True])
def test_words_come_go_change_and_return_and_all_others_keep_their_vectors(merge, shop, align):
    last = merge(align=align)
    all_changed = set()
    for day in range(4):
        name = "ab"[day % 2]
        changed = shop.add(name, 4) | shop.remove(name, 5) | shop.change(name, 2)
        if day == 3:
            word = next(word for word in shop.spare["a"] if word in all_changed - shop.sources_of_words().keys())
            shop.listed["a"][word] = shop.spare["a"].pop(word)
            changed.add(word)
        new = merge(align=align)
        assert is_update(new)
        assert not {"solve", "place", "align"} & {record["stage"] for record in new.manifest["stages"]}

        expected = shop.sources_of_words()
        retired = {word: [] for word in set(last.words) - expected.keys()} if align else {}
        rows = parquet_rows(new)
        assert {row["word"]: row["sources"] for row in rows} == expected | retired
        assert [row["word"] for row in rows] == new.words
        np.testing.assert_array_equal([row["vector"] for row in rows], new[new.words])
        assert set(new.words_at(np.flatnonzero(new.retired))) == retired.keys()
        assert sorted(new.ranks) == list(range(len(new)))
        assert (new.ranks[new.retired] >= len(expected)).all()
        staying = [word for word in last.words if word in new]
        assert new.words[: len(staying)] == staying
        moved = {word for word in staying if (new[word] != last[word]).any()}
        assert moved <= changed & expected.keys()
        assert new.manifest["update"]["placed"] == len(changed & expected.keys())
        all_changed |= changed
        last = new
    fresh = merge("fresh")
    assert agreement(new, fresh, all_changed & expected.keys()) > 0.97
    assert agreement(new, fresh, expected.keys() - all_changed) > 0.99


def test_a_corrected_vector_moves_its_word_to_where_a_fresh_merge_has_it(merge, shop):
    old = merge()
    changed = shop.change("a", 15) - shop.listed["b"].keys()
    new, fresh = merge(), merge("fresh")
    assert is_update(new)
    kept = [word for word in changed if word in old]
    assert agreement(old, fresh, kept) < 0.6
    assert agreement(new, fresh, kept) > 0.99


def test_a_file_that_is_only_saved_anew_changes_no_vector(merge, shop):
    old = merge()
    shop.listed["a"] = dict(reversed(shop.listed["a"].items()))
    new = merge()
    assert new.manifest["update"]["placed"] == 0
    np.testing.assert_array_equal(new[new.words], old[old.words])


def test_ranks_follow_sources_that_list_common_words_first(in_process, tmp_path):
    words = toy.words_of("en")

    def run(out, kept):
        paths = [
            toy.write_ranked(tmp_path / f"{seed}.txt", np.array(words)[kept].tolist(), toy.vectors_of(seed)[kept])
            for seed in (1, 2)
        ]
        return llme_dask.run(paths, tmp_path / out, **OPTIONS)

    run("out", np.delete(np.arange(toy.COUNT), [10, 11]))
    new, fresh = run("out", slice(None)), run("fresh", slice(None))
    assert is_update(new)
    assert set(new.words[-2:]) == set(words[10:12])
    assert new.words_at(new.common_rows) == fresh.words


def many_words_change(shop, options):
    shop.change("a", 70)


def a_source_comes(shop, options):
    shop.listed["c"] = {word: vector[:8] for word, vector in shop.listed["a"].items()}


def a_source_gains_a_column(shop, options):
    shop.listed["b"] = {word: np.append(vector, 0) for word, vector in shop.listed["b"].items()}


def a_setting_changes(shop, options):
    options["seed"] = 1


def links_are_added(shop, options):
    first, second, *_ = shop.listed["a"]
    options["links"] = shop.folder / "links.csv"
    options["links"].write_text(f"{first},{second}\n")


def the_work_is_gone(shop, options):
    shutil.rmtree(shop.folder / "out" / "work")


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (many_words_change, "over 5% of the words"),
        (a_source_comes, "the list of sources"),
        (a_source_gains_a_column, "b has another dimension"),
        (a_setting_changes, "a setting"),
        (links_are_added, "another input"),
        (the_work_is_gone, "copy of a is no longer"),
    ],
)
def test_a_full_merge_runs_and_says_why(merge, shop, caplog, event, reason):
    merge()
    shop.add("a", 1)
    options = {}
    event(shop, options)
    assert not is_update(merge(**options))
    assert reason in caplog.text


def test_a_small_source_that_is_trained_anew_gets_a_full_merge(merge, shop, caplog):
    shop.listed["c"] = {word: vector[:8] for word, vector in list(shop.listed["a"].items())[:40]}
    merge()
    shop.listed["c"] = {word: vector[::-1] for word, vector in shop.listed["c"].items()}
    assert not is_update(merge())
    assert "much of c" in caplog.text


def test_changes_add_up_to_a_full_merge_and_then_count_from_it(merge, shop):
    merge()
    kinds = []
    for _ in range(4):
        shop.add("a", 20)
        kinds.append(is_update(merge()))
    assert kinds == [True, True, False, True]


def test_fresh_no_align_and_dropping_retired_words_merge_in_full(merge, shop):
    merge(align=True)
    shop.remove("a", 12)
    update = merge(align=True)
    assert is_update(update)
    assert update.retired.any()
    assert merge(align=True).version == update.version
    shop.add("b", 1)
    assert not is_update(merge())
    shop.add("b", 1)
    assert is_update(merge())
    fresh = merge(fresh=True)
    assert not is_update(fresh)
    assert merge(fresh=True).version == merge().version == fresh.version
    shop.add("b", 1)
    assert "changes" not in merge(align=False).manifest


def test_versions_share_files_and_work_does_not_grow(merge, shop, tmp_path):
    out = tmp_path / "out"
    first = merge()
    version_bytes = disk_bytes(out / "versions")
    work_bytes = []
    for day in range(1, 6):
        shop.add("a", 1)
        last = merge()
        work_bytes.append(disk_bytes(out / "work"))
        assert disk_bytes(out / "versions") < version_bytes * (1 + 0.4 * day)
    assert work_bytes[-1] < 1.01 * work_bytes[1]

    command("versions", out, "--pin", first.version)
    before = disk_bytes(out)
    shown = command("clean", out, "--keep", 1).stdout.splitlines()[-1]
    assert shown == f"Removed {(before - disk_bytes(out)) / 1024:.0f} KiB in all."
    assert {path.name for path in (out / "versions").iterdir()} == {first.version, last.version}
    for version in (first, last):
        assert command("inspect", version.folder.url, "--verify").exit_code == 0
    shop.add("a", 1)
    assert is_update(merge())


def test_an_update_follows_a_step_back(merge, shop, tmp_path):
    merge()
    shop.add("a", 2)
    good = merge()
    listed = dict(shop.listed["a"])
    spoilt = shop.change("a", 5)
    merge()
    command("versions", tmp_path / "out", "--use", good.version)
    with pytest.raises(HeldBackError, match="you went back"):
        merge()
    shop.listed["a"] = listed
    shop.add("b", 2)
    new = merge()
    assert (new.manifest["changes"]["previous"], new.manifest["update"]["placed"]) == (good.version, 2)
    np.testing.assert_array_equal(new[sorted(spoilt)], good[sorted(spoilt)])


def test_the_gate_holds_back_an_update(merge, shop, tmp_path):
    old = merge()
    words = sorted(shop.listed["a"].keys() - shop.listed["b"].keys())[:20]
    pairs = [(first, second) for first in words for second in words if first < second]
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks" / "own_pairs.csv").write_text("".join(f"{a},{b},{old.similarity(a, b)}\n" for a, b in pairs))
    shop.listed["a"] |= zip(words, shop.spare["a"].values(), strict=False)
    with pytest.raises(HeldBackError, match="fell from") as error:
        merge(gate_benchmarks=str(tmp_path / "tasks"))
    assert is_update(llme_dask.load(error.value.version.url))
    assert old.is_latest


class Killed(BaseException):
    pass


@pytest.mark.slow
def test_an_update_that_is_killed_at_each_step_resumes(merge, shop, tmp_path, monkeypatch):
    """Each attempt dies before one more receipt or pointer is written, and writes nothing from then on."""
    monkeypatch.setattr("llme_dask.stages.publish.version.PUBLISHED_PART_ROWS", 400)
    old = merge()
    shutil.copytree(tmp_path / "out", tmp_path / "undisturbed")
    shop.add("a", 1)
    shop.remove("a", 1)
    expected = merge("undisturbed")
    rename = folder._rename
    steps = re.compile(r"/(changes|insert|patch|keep-text)/.*json$|manifest.json$|history.txt$|LATEST$")
    deaths = []
    is_dead = False

    def rename_or_die(partial, target, durable):
        nonlocal is_dead
        if not is_dead and target not in deaths and steps.search(target.as_posix()):
            deaths.append(target)
            is_dead = True
        if is_dead:
            raise Killed
        rename(partial, target, durable)

    monkeypatch.setattr(folder, "_rename", rename_or_die)
    for _ in range(40):
        is_dead = False
        try:
            new = merge()
            break
        except Killed:
            assert old.is_latest
    assert {"LATEST", "manifest.json", "shared.receipt.json", "done.json"} <= {path.name for path in deaths}
    assert (new.version, new.manifest["files"]) == (expected.version, expected.manifest["files"])
    assert command("inspect", old.folder.url, "--verify").exit_code == 0


def test_an_encoder_encodes_only_new_words_and_a_fitted_text_model_stands(merge, shop, tmp_path):
    words = sorted(shop.sources_of_words().keys() | shop.spare["a"].keys())
    options = write_lesson(tmp_path, words, 1500)
    vector_of = shop.spare["b"] | shop.listed["b"]
    write_encoder(tmp_path / "teacher", list(vector_of), np.array(list(vector_of.values())))
    old = merge(**options)
    changed = shop.add("a", 8) | shop.remove("a", 8)
    new = merge(**options)
    assert is_update(new)
    assert stage(new, "encode")["encoded"] == new.manifest["changes"]["gained"] > 0
    assert new.manifest["changes"]["lost"] > 0
    assert new.manifest["text"]["fit"] == old.manifest["text"]["fit"]
    assert new.manifest["text"]["fit"]["used"]
    unchanged = sorted(set(old.words) - changed)
    assert np.vecdot(new.encode(unchanged), old.encode(unchanged)).min() > 0.99
    assert agreement(new, merge("fresh", **options), changed & set(new.words)) > 0.95


def test_a_new_word_follows_its_own_links(merge, shop, tmp_path):
    word = next(word for word in shop.spare["a"] if word not in shop.sources_of_words())
    others = list(shop.listed["a"])
    plain = merge("plain")
    links = [(first, plain.most_similar(first, 1)[0][0]) for first in others[:60]]
    (tmp_path / "others.csv").write_text("".join(f"{first},{second}\n" for first, second in links))
    (tmp_path / "own.csv").write_text(f"{word},{others[-1]}\n{others[0]},{others[1]}\n")
    linked = {"links": [tmp_path / "others.csv", tmp_path / "own.csv"]}
    merge(**linked)
    shop.listed["a"][word] = shop.spare["a"].pop(word)
    new, fresh, unlinked = merge(**linked), merge("fresh", **linked), merge("plain")
    assert is_update(new)
    cosines = [result.similarity(word, others[-1]) for result in (new, fresh, unlinked)]
    # In a fresh merge the other word moves too, which makes half of the gain.
    assert 0.3 < (cosines[0] - cosines[2]) / (cosines[1] - cosines[2]) < 0.7


def test_a_further_language_gains_words_in_the_shared_space(in_process, tmp_path):
    def run(kept):
        sources = [toy.source(tmp_path, name, "en", seed) for seed, name in enumerate(["one", "two"])]
        sources.append(toy.source(tmp_path, "german", "de", 3, kept=kept))
        return llme_dask.run(sources, tmp_path / "out", dictionary=toy.dictionary(tmp_path, "en", "de"), dim=12)

    old, new = run(slice(480)), run(slice(None))
    german, old_german = new.in_language("de"), old.in_language("de")
    assert (new.manifest["update"]["placed"], german.manifest["update"]["placed"]) == (0, 20)
    assert german.manifest["tie"] == old_german.manifest["tie"]
    np.testing.assert_array_equal(new[new.words], old[old.words])
    np.testing.assert_array_equal(german[old_german.words], old_german[old_german.words])
    found = [german.translate(word, "en", 1)[0][0] for word in toy.words_of("de")[480:]]
    assert found == toy.words_of("en")[480:]


def test_diff_lists_what_came_went_and_moved(merge, shop, tmp_path):
    out = tmp_path / "out"
    old = merge(align=True)
    assert "nothing to compare" in command("diff", out).output
    had = set(shop.sources_of_words())
    changed = shop.add("a", 14) | shop.remove("b", 14)
    has = set(shop.sources_of_words())
    new = merge(align=True)
    found = json.loads(command("diff", out, "--json").stdout)
    assert (found["old"], found["new"], found["rotated"]) == (old.version, new.version, False)
    assert (set(found["came"]), set(found["went"])) == (has - had, had - has)
    cosines = {word: float(old[word] @ new[word]) for word in changed & had & has}
    assert [each["word"] for each in found["moved"]] == sorted(cosines, key=cosines.get)
    assert [each["cosine"] for each in found["moved"]] == pytest.approx(sorted(cosines.values()), abs=1e-5)
    assert found["unchanged"] == len(had & has) - len(cosines)

    lines = command("diff", out, new.version[:6], old.version[:6], "--most-moved", 1).stdout.splitlines()
    assert sorted(line for line in lines if line.startswith("came")) == sorted(f"came\t{word}" for word in had - has)
    assert len(lines) == len(had ^ has) + 1


def test_diff_rotates_versions_with_different_axes(in_process, tmp_path):
    vectors = np.random.default_rng(0).standard_normal((60, 6))
    words = [f"w{row}" for row in range(60)]
    for columns in (vectors, np.vstack([-vectors[:1], vectors[1:]])[:, ::-1]):
        llme_dask.run([write_source(tmp_path / "a.txt", words, columns)], tmp_path / "out", method="conc", align=False)
    found = json.loads(command("diff", tmp_path / "out", "--json").stdout)
    assert (found["rotated"], found["moved"][0]["word"]) == (True, "w0")
    assert found["moved"][1]["cosine"] > 0.98


def test_a_catalogue_of_ids_gets_messages_and_hints_that_fit(in_process, shop, tmp_path):
    for tables in (shop.listed, shop.spare):
        for name, table in tables.items():
            tables[name] = {f"SKU-{word[1:]:0>5}": vector for word, vector in table.items()}
    out = tmp_path / "out"
    for _ in range(2):
        shop.add("a", 12)
        run = command("run", *shop.write(), "--out", out, "--dim", 10, "--neighbours", 10)
    assert "ids x 10 dimensions" in run.stdout
    assert "This update gave 12 of them a new vector" in run.stdout
    assert "word" not in run.stdout.replace(str(tmp_path), "").lower()
    assert [line.split()[1] for line in run.stderr.partition("Next:\n")[2].splitlines()] == [
        "diff",
        "similar",
        "evaluate",
        "export",
    ]
    moved = [line.split(" lost ")[1].split("; gained ") for line in run.stdout.splitlines() if "; gained " in line]
    assert moved
    assert all(not set(lost.split(", ")) & set(gained.split(", ")) - {"..."} for lost, gained in moved)
    assert "is not in the result" in (unknown := command("similar", out, "SKU-99999")).output
    assert unknown.exit_code == 1


def test_many_tasks_place_the_words_as_one_does_and_read_their_source_once(merge, shop, tmp_path, monkeypatch):
    merge()
    shutil.copytree(tmp_path / "out", tmp_path / "copy")
    changed = sorted(shop.add("a", 9))
    by_one_task = merge()

    reads = []
    blocks = Sharded.blocks
    monkeypatch.setattr(Sharded, "blocks", lambda source, shard: reads.append(source.name) or blocks(source, shard))
    monkeypatch.setattr("llme_dask.stages.update.insert._NEIGHBOUR_VALUES", 1)
    by_many = merge("copy")
    assert stage(by_many, "insert")["tasks"] > 2 * len(changed)
    assert reads == ["a"]
    np.testing.assert_allclose(by_many[changed], by_one_task[changed], atol=1e-5)
