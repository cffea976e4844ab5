import numpy as np

from llme_dask.kernels.landmarks import choose_landmarks

DRAWS = np.random.default_rng(0).random(1000)


def having(*rows):
    return np.column_stack([np.isin(np.arange(1000), own) for own in rows])


def test_the_commonest_shared_words_are_taken():
    present = having(range(1000), range(0, 1000, 2))
    chosen = choose_landmarks(present, np.array([True, False]), DRAWS, 100)
    assert np.flatnonzero(chosen).tolist() == list(range(0, 200, 2))


def test_a_source_that_shares_few_words_gets_those_and_then_some_of_its_own():
    present = having(range(800), range(800), range(790, 1000))
    chosen = choose_landmarks(present, np.array([True, True, False]), DRAWS, 200)
    assert chosen[:200].all() and chosen[790:800].all()
    assert (chosen.sum(), chosen[800:].sum()) == (300, 90)


def test_words_of_unknown_frequency_are_not_taken_in_their_own_order():
    """That may be the alphabet's, which would leave most of the space without a landmark."""
    chosen = choose_landmarks(having(range(1000), range(1000)), np.array([False, False]), DRAWS, 100)
    assert chosen.sum() == 100
    assert chosen.reshape(5, 200).sum(axis=1).min() >= 10
