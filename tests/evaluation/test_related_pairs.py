"""Pairs without ratings, scored by recall at 10."""

import numpy as np
import pytest
from gensim.models import KeyedVectors

from llme_dask.errors import LlmeError
from llme_dask.evaluation.related_pairs import RelatedPairs
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.evaluation.task_files import read_any_pairs
from llme_dask.evaluation.word_vectors import select_words
from tests.evaluation.toy import WORDS, llme, scores, write


@pytest.fixture
def read(tmp_path):
    return lambda content: read_any_pairs(write(tmp_path / "own.csv", [content]), str.lower)


@pytest.mark.parametrize("shared", [False, True])
def test_recall_agrees_with_gensims_ten_nearest(good, partial_source, tmp_path, shared):
    oracles = {
        "good": KeyedVectors.load_word2vec_format(good),
        "part": KeyedVectors.load_word2vec_format(partial_source),
    }
    # Most of the vocabulary is in no pair, and must be searched all the same.
    pairs = [(word, other) for word in WORDS[16:24] for other, _ in oracles["good"].most_similar(word, topn=15)[::2]]
    file = write(tmp_path / "bought.csv", ["item1,item2", *map(",".join, pairs)])
    arguments = ["evaluate", good, partial_source, "--pairs", file, *(["--shared"] if shared else [])]
    table = scores(*arguments)
    if shared:
        pairs = [pair for pair in pairs if all(word in oracles["part"] for word in pair)]
    for name, oracle in oracles.items():
        covered = [(first, second) for first, second in pairs if first in oracle and second in oracle]
        found = sum(second in dict(oracle.most_similar(first, topn=10)) for first, second in covered)
        assert 0 < found < len(pairs)
        assert table[name]["bought"]["score"] == pytest.approx(100 * found / len(pairs))
        assert table[name]["bought"]["coverage"] == pytest.approx(len(covered) / len(pairs))
    assert "Recall at 10" in llme(*arguments).stdout


def test_other_spellings_of_the_first_word_do_not_crowd_out_the_second():
    spellings = ["kettle"] + ["kettle"[:n].upper() + "kettle"[n:] for n in range(1, 7)]
    words = [*spellings, *(f"other{n}" for n in range(9)), "Tea"]
    angles = np.linspace(0, 1, len(words))
    vectors = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    batches = [(words[:5], vectors[:5]), (words[5:], vectors[5:])]
    for second, fold, recall in [("tea", True, 1), ("Tea", False, 0)]:
        task = RelatedPairs([("kettle", second)])
        outcome = task.evaluate_among(select_words(batches, task.words(), fold=fold), batches, fold=fold)
        assert (outcome.score, outcome.coverage) == (recall, 1)


@pytest.mark.parametrize("first, second", [("tea", "cup"), ("101", "202"), ("model 1", "model 2")])
@pytest.mark.parametrize(
    "layout",
    [
        "{0},{1}\n{1},{0}",
        "{0}\t{1}\r\n\r\n{1}\t{0}",
        "Item A;Item B\n{0};{1}\n;\n{1};{0}",
        'product_id,related_product_id\n"{0}","{1}"\n{1}, {0}',
        "Bought in May\n\nitem1,item2\n{0},{1}\n{1},{0}",
        "day,item2,item1\nMon,{1},{0}\nTue,{0},{1}",
        '{{"item1": "{0}", "item2": "{1}"}}\n{{"item1": "{1}", "item2": "{0}"}}',
        "{0},{1}\n{0},{0}\n{1},{0}\n{0},{1}",
    ],
)
def test_pairs_without_ratings_read_the_same_however_they_are_saved(read, layout, first, second):
    assert read(layout.format(first, second)) == RelatedPairs([(first, second), (second, first)])


@pytest.mark.parametrize("content", ["tea cup 7,5", "tea\tcup\t7,5", "green tea,cup,7.5", "a,b,score\ntea,cup,7.5"])
def test_a_rating_is_not_taken_for_a_word(read, content):
    task = read(content)
    assert isinstance(task, RatedPairs)
    assert task.truths == [7.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("tea,cup,3\ncat,dog\npen,ink", "line 2: expected two words and a rating"),
        ("word1,word2,score\ntea,cup,", "line 2: expected two words and a rating"),
        ("green tea,cup,high", "line 1: expected two words and a rating"),
        ("tea,cup\ncat,dog,pen", "line 2: expected two words, since"),
        ("tea,Tea", "no pair of two different words"),
    ],
)
def test_a_doubtful_file_is_refused(read, content, message):
    with pytest.raises(LlmeError, match=message):
        read(content)
