import numpy as np
import pytest
from scipy import linalg, optimize

from llme_dask.kernels import translation, translation_contrast
from llme_dask.kernels.rows import unit_rows
from llme_dask.kernels.translation import centring_map, starting_map, unit_images
from llme_dask.kernels.translation_contrast import contrasted_map
from tests.languages.toy import vectors_of


def centred(vectors):
    return vectors - vectors.mean(axis=0)


def test_the_start_regresses_onto_whitened_translations(monkeypatch):
    monkeypatch.setattr(translation, "_RIDGE", 0)
    words, meant = centred(vectors_of(0, 5)), centred(vectors_of(1, 3) * [3, 1, 0.4])
    expected = np.linalg.lstsq(words, linalg.polar(meant)[0])[0]
    np.testing.assert_allclose(starting_map(words, meant), expected, atol=1e-7)


@pytest.mark.parametrize("seed", range(2))
def test_the_contrasted_map_minimises_its_loss(seed, monkeypatch):
    monkeypatch.setattr(translation_contrast, "_STEPS", 200)
    pool, meant = unit_rows(centred(vectors_of(seed, 4))), unit_rows(centred(vectors_of(seed + 9, 3))[:80])
    rng = np.random.default_rng(seed)
    choices = np.column_stack([np.arange(80), rng.integers(80, len(pool), (80, 5))])
    choices[rng.random(choices.shape) * np.arange(6) > 2] = -1
    start = starting_map(pool[:80], meant)
    start /= np.linalg.norm(pool @ start, axis=1).mean()

    def loss(flat):
        images = pool @ flat.reshape(start.shape)
        images /= np.linalg.norm(images, axis=1, keepdims=True)
        scores = np.exp(20 * np.einsum("pcd,pd->pc", images[choices], meant)) * (choices >= 0)
        return -np.log(scores[:, 0] / scores.sum(axis=1)).sum() + 100 * ((flat - start.ravel()) ** 2).sum()

    best = optimize.minimize(loss, start.ravel().astype(float))
    gain = loss(start.ravel()) - best.fun
    assert gain > 1
    assert loss(contrasted_map(start, pool, meant, choices).ravel()) == pytest.approx(best.fun, abs=0.02 * gain)


def test_a_zero_row_stays_zero():
    images = unit_images(np.array([[0, 0], [1, 2]], np.float32), centring_map(np.ones(2), np.eye(2)))
    assert images.tolist() == [[0, 0], [0, 1]]
