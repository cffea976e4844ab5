import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from llme_dask.evaluation import analogies
from llme_dask.evaluation.analogies import Analogies, LabelledPairs, cos_add
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.evaluation.task_files import read_semeval, read_texts
from llme_dask.evaluation.word_vectors import select_words, unit
from tests.evaluation.toy import lookup_of, write


@pytest.mark.parametrize("split", [1, 2, 5])
def test_folding_prefers_the_lower_case_spelling_then_the_first(split):
    words, vectors = ["May", "PARIS", "may", "Paris", "MAY"], np.eye(5, dtype=np.float32)
    batches = [(words[:split], vectors[:split]), (words[split:], vectors[split:])]
    folded = select_words(batches, {"may", "paris", "rome"}, fold=True)
    assert folded.vectors[folded.rows(["may", "paris", "rome"])].tolist() == [[0, 0, 1, 0, 0], [0, 1, 0, 0, 0], [0] * 5]
    assert list(select_words(batches, {"may", "paris"}, fold=False).index) == ["may"]


def test_a_pair_with_a_missing_word_ranks_as_cosine_zero():
    task = RatedPairs([("a", "b"), ("a", "c"), ("a", "gone"), ("a", "d")], [3, 2, 4, 1])
    outcome = task.evaluate(lookup_of(a=[1, 0], b=[9, 1], c=[1, 1], d=[-1, 1]))
    # The cosines rank 4, 3, 2, 1, so the squared differences sum to 6.
    assert (outcome.score, outcome.coverage) == (pytest.approx(1 - 6 * 6 / (4 * 15)), 0.75)
    assert task.evaluate(lookup_of(other=[1, 0]))[:2] == (0, 0)


def test_words_paired_with_themselves_tie():
    vectors = {f"w{n}": row for n, row in enumerate(np.random.default_rng(0).normal(size=(50, 300)))}
    task = RatedPairs([(word, word) for word in vectors], list(range(50)))
    assert set(task.evaluate(lookup_of(**vectors)).answers) == {1}


def test_only_candidates_can_beat_the_answer():
    lookup = lookup_of(man=[1, 0, 0], king=[1, 0, 1], woman=[0, 1, 0], queen=[0.5, 1, 1], empress=[-0.3, 1, 0.7])
    task = Analogies([("man", "king", "woman", "queen"), ("man", "king", "boy", "queen")])
    assert task.evaluate(lookup)[:2] == (0.5, 0.5)
    assert task.among(["empress", "absent"]).evaluate(lookup)[:2] == (0, 0.5)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(4, 40), st.integers(1, 80), st.integers(1, 50))
def test_cos_add_matches_a_plain_search_in_any_block_size(seed, words, count, width):
    rng = np.random.default_rng(seed)
    vectors, questions = unit(rng.normal(size=(words, 6))), rng.integers(words, size=(count, 3))
    expected = [
        max(set(range(words)) - {a, b, c}, key=lambda d: vectors[d] @ (vectors[b] - vectors[a] + vectors[c]))
        for a, b, c in questions
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(analogies, "_CANDIDATES_AT_ONCE", width)
        assert cos_add(vectors, questions, np.arange(words)).tolist() == expected


def test_semeval_follows_the_majority_and_averages_over_relations(tmp_path):
    def vote(pairs, least, most):
        return "\t".join(f'"{pair}"' for pair in [*pairs, pairs[least], pairs[most], "X is Y"])

    # With the paradigm a:b, CosAdd from a lands on b: a:b is the most typical pair and a:far the least.
    pairs = ["a:b", "a:near", "a:mid", "a:far"]
    write(tmp_path / "subcategories-paradigms.txt", ["1, a, G, Name, a:b, a:gone", "1, b, G, X:Y, A: B"])
    outvoted = [vote(pairs, 3, 0), vote(pairs, 3, 1), vote(pairs, 2, 1)]
    write(tmp_path / "Phase2Answers/Phase2Answers-1a.txt", outvoted)
    tied = [vote(pairs, 2, 1), vote(pairs, 3, 0)]
    uncovered = [vote([*pairs[:2], f"a:gone{n}", "a:far"], 3, 0) for n in range(2)]
    write(tmp_path / "Phase2Answers/Phase2Answers-1b.txt", ["# heading", *tied, *uncovered])
    task = read_semeval(tmp_path, str.lower)
    lookup = lookup_of(a=[1, 0], b=[0, 1], near=[1, 2], mid=[2, 1], far=[0, -1])
    assert task.evaluate(lookup)[:2] == (pytest.approx((1 / 2 + 2 / 6) / 2), 0.5)
    assert task.within(set(lookup.index)).evaluate(lookup)[:2] == (0.75, 1)


def test_diffvec_leaves_the_pair_itself_out():
    lookup = lookup_of(o=[0, 0, 1], e1=[1, 0, 0], e2=[9, 1, 0], n1=[0, 1, 0], n2=[1, 9, 0], w=[-1, 0, 0])
    pairs = [("o", word) for word in ("e1", "e2", "n1", "n2", "w", "gone")]
    outcome = LabelledPairs(pairs, ["east", "east", "north", "north", "west", "east"]).evaluate(lookup)
    assert outcome.answers.tolist() == [True, True, True, True, False, False]
    assert outcome[:2] == (4 / 6, 5 / 6)


def test_texts_are_classified_by_their_counted_centroid(tmp_path):
    write(tmp_path / "train", ["+1 good:1", "+1 fine:1", "-1 bad:1", "-1 poor:1"] * 3)
    write(tmp_path / "test", ["1 good:3 bad:1", "-1 good:1 bad:2 bad:1", "1 poor:1", "1 fine:1 gone:1", "1 gone:1"])
    lookup = lookup_of(good=[1, 0.1], fine=[1, -0.1], bad=[-1, 0.1], poor=[-1, -0.1])
    task = read_texts(tmp_path, str.lower)
    outcome = task.evaluate(lookup)
    assert outcome.answers.tolist() == [True, True, False, True, False]
    assert outcome[:2] == (0.6, pytest.approx(10 / 12))
    assert task.within(set(lookup.index)).evaluate(lookup)[:2] == (0.75, 1)


def test_cross_validation_never_trains_on_the_tested_text(tmp_path):
    # Each text has a direction of its own, so only a model that had seen it could do better than guess.
    task = read_texts(write(tmp_path / "texts.txt", [f"{n % 2} w{n}:1" for n in range(40)]), str.lower)
    outcome = task.evaluate(lookup_of(**{f"w{n}": row for n, row in enumerate(np.eye(40))}))
    assert len(outcome.answers) == 40
    assert outcome.score <= 0.6
