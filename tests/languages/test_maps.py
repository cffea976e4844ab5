"""A language is published only with a map that translates, and about as well as the last version's."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import llme_dask
from llme_dask.errors import LlmeError
from llme_dask.stages.languages.checking import require_good_map
from llme_dask.stages.languages.pairs import commonest
from llme_dask.store.output import HeldBackError
from tests.languages.toy import COUNT, LISTED, dictionary, share_matched, source, vectors_of, words_of, write_ranked

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


@pytest.fixture
def run(tmp_path, scheduler):
    sources = [source(tmp_path, "en", "en", 1), source(tmp_path, "de", "de", 2)]

    def run(given, sources=sources, **options):
        return llme_dask.run(sources, tmp_path / "out", dictionary=given, method="conc", scheduler=scheduler, **options)

    return run


def write_pairs(path, pairs):
    path.write_text("".join(f"{first}\t{second}\n" for first, second in pairs), "utf-8")
    return ["en", "de", str(path)]


def share_translated(result):
    english, german = (result.in_language(code)[words_of(code)[LISTED:]] for code in ("en", "de"))
    return share_matched(english, german)


def test_a_dictionary_the_wrong_way_round_is_turned(run, tmp_path, caplog):
    """Each table quotes all of the other's words, with useless vectors, so both orders find every pair."""
    rng = np.random.default_rng(0)
    sources = []
    for seed, (own, other) in enumerate([("en", "de"), ("de", "en")]):
        words = [*words_of(own), *words_of(other)[:LISTED]]
        vectors = np.vstack([vectors_of(seed), 3 * rng.standard_normal((LISTED, 16))])
        sources.append({"path": write_ranked(tmp_path / f"quoting-{own}.txt", words, vectors), "language": own})
    *_, path = dictionary(tmp_path, "de", "en")
    assert share_translated(run(["en", "de", path], sources)) > 0.9
    assert "has de first and en second" in caplog.text
    caplog.clear()
    assert share_translated(run(["de", "en", path], sources, align=False)) > 0.9
    assert "second" not in caplog.text


def test_a_dictionary_that_is_mostly_not_found_stops_the_run_unless_plenty_is(run, tmp_path, caplog):
    pairs = list(zip(words_of("en"), words_of("de"), strict=True))
    unknown = [(english, f"{german}_NN") for english, german in pairs]
    with pytest.raises(LlmeError, match=r"500 of its 600 pairs have a word that the sources lack, such as 'Haus0_NN'"):
        run(write_pairs(tmp_path / "few.txt", pairs[:100] + unknown))
    assert share_translated(run(write_pairs(tmp_path / "many.txt", pairs[:LISTED] + unknown))) > 0.9
    assert "500 of its 800 pairs" in caplog.text


def half_wrong(folder):
    german = words_of("de")
    german[::2] = np.random.default_rng(0).permutation(german[::2])
    return write_pairs(folder / "half.txt", zip(words_of("en"), german, strict=True))


def test_wrong_pairs_do_not_ruin_the_map(run, tmp_path):
    assert share_translated(run(half_wrong(tmp_path))) > 0.8


def test_each_words_commonest_translation_goes_first_when_there_are_too_many():
    space = SimpleNamespace(is_ranked=True, spellings=1)
    pairs = [(0, 0), (0, 1), (0, 2), (1, 0), (5, 6), (8, 7)]
    assert commonest([(space, pairs)], space, 4)[:, 1:].tolist() == [[0, 0], [5, 6], [8, 7], [0, 1]]
    assert len(commonest([(space, pairs)], space, 6)) == 6


def test_a_small_sample_is_judged_by_its_lower_bound():
    facts = {"tied_to": ["en"], "listed": 150, "pairs": 65, "held_out": 13, "precision": 2 / 13}
    with pytest.raises(LlmeError, match="only 2 of 13 held-out words"):
        require_good_map("de", facts)
    require_good_map("de", facts | {"pairs": 2500, "held_out": 500, "precision": 0.154})


def test_a_map_that_translates_worse_than_the_last_is_held_back(run, tmp_path):
    good = run(dictionary(tmp_path, "en", "de"))
    with pytest.raises(HeldBackError, match="in de, the map translates worse than the last version's"):
        run(half_wrong(tmp_path))
    assert good.is_latest
    assert run(dictionary(tmp_path, "en", "de", slice(100, COUNT), name="other"), align=True).version != good.version


def test_a_language_that_moved_on_its_own_is_held_back_under_align(run, tmp_path):
    """The new English words are the old ones' opposites, so the map to them is as precise, and yet another."""
    words = [*words_of("en"), *(f"un{word}" for word in words_of("en"))]
    centred = vectors_of(1) - 1
    english = {"path": write_ranked(tmp_path / "both.txt", words, np.vstack([centred, -centred])), "language": "en"}
    sources = [english, source(tmp_path, "de", "de", 2)]
    given = dictionary(tmp_path, "en", "de")
    run(given, sources)
    Path(given[2]).write_text("".join(f"un{line}" for line in Path(given[2]).read_text().splitlines(keepends=True)))
    with pytest.raises(HeldBackError, match="in de, the words have moved too far"):
        run(given, sources, align=True)
    assert run(given, sources).is_latest
