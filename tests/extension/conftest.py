import numpy as np
import pytest

from tests.support import write_source

WORDS = [f"w{row}" for row in range(1500)]
KNOWN = 1100  # the target has the words before this one


def curved_views(count=1500, dims=(16, 12, 20), noises=(0.25, 0.35, 0.35), seed=0):
    """Noisy views of one space, each bent in its own way, so that no linear map joins two of them."""
    rng = np.random.default_rng(seed)
    latent = rng.standard_normal((count, 6))
    views = []
    for dim, noise in zip(dims, noises, strict=True):
        view = np.sin(latent @ rng.standard_normal((6, dim)) / 2 + rng.uniform(0, 2, dim))
        views.append((view + noise * rng.standard_normal((count, dim))).astype(np.float32))
    return views


def cosine(first, second):
    return ((first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)).mean()


@pytest.fixture(scope="session")
def views():
    return curved_views()


@pytest.fixture(scope="session")
def files(tmp_path_factory, views):
    """A target, and two sources: only `left` has w1100-w1199, and only `right` has w1400-w1499."""
    folder, right = tmp_path_factory.mktemp("extension"), [*range(KNOWN), *range(1200, 1500)]
    return (
        write_source(folder / "target.txt", WORDS[:KNOWN], 3 * views[0][:KNOWN]),
        write_source(folder / "left.parquet", WORDS[:1400][::-1], views[1][:1400][::-1]),
        write_source(folder / "right.txt", [WORDS[row] for row in right], views[2][right]),
    )
