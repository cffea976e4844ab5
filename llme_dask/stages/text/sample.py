"""Texts: a sample of the users' texts, and random texts that stand for all others. They are kept only during a run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypedDict, TypeVar

import numpy as np
import pyarrow as pa

from llme_dask.config.texts import TextSettings
from llme_dask.engine.calls import pipeline_stage
from llme_dask.engine.costs import MIB, Cost, Sizes
from llme_dask.engine.executor import StageExecutor
from llme_dask.errors import LlmeError
from llme_dask.formats.tables.texts import MOST_CHARACTERS, read_texts, shortened
from llme_dask.partitions.words import mapped_words, save_words
from llme_dask.result.frequency import zipf_probabilities
from llme_dask.result.reader import Result
from llme_dask.result.vocabulary import is_token
from llme_dask.stages.load.encode import TEXTS, text_hashes
from llme_dask.store import Folder, Part
from llme_dask.store.manifest import Manifest
from llme_dask.store.work import content_of

LEAST_TEXTS = 100
RANDOM_TEXTS = 10_000
_RANDOM_WORDS = 45_000
_RANDOM_LENGTH = 8
_MOST_WEIGHT = 8
_HELD_SHARE = 0.1
_MOST_HELD = 2000
Text = TypeVar("Text", str, frozenset[str])  # one text, or a text and its translation


class Sampling(TypedDict):
    texts: int
    random_texts: int


@dataclass(frozen=True)
class Sample:
    """The users' texts, and then the random ones. The first few of each kind are held out of the fit."""

    key: str
    files: Folder
    own: int
    count: int

    @property
    def held(self) -> tuple[np.ndarray, np.ndarray]:
        """The held-out rows of each kind."""
        own, random = (min(_MOST_HELD, int(_HELD_SHARE * count)) for count in (self.own, self.count - self.own))
        return np.arange(own), self.own + np.arange(random)

    @property
    def fitted(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.count), np.concatenate(self.held))

    def weights(self) -> np.ndarray:
        """How much each text counts in the fit: nothing if it is held out, and more if it is from a small file."""
        weights = np.ones(self.count, np.float32)
        if self.files.has("weights.npy"):
            weights[: self.own] = self.files.array("weights")
        weights[np.concatenate(self.held)] = 0
        return weights

    def some_fitted(self, most: int) -> np.ndarray:
        """The fitted rows, with at most so many of the users'. These are in the order of their hashes, so at random."""
        rows = self.fitted
        return rows[(rows >= self.own) | (np.arange(len(rows)) < most)]


def check_texts(settings: TextSettings) -> None:
    """Read the start of each file, so that a fault there ends a run before its merge."""
    found: set[str] = set()
    for location in settings.texts:
        own = first_distinct(chain.from_iterable(_cleaned(location, settings)))
        if not own:
            raise LlmeError(f"{location} has no texts")
        found |= own
    if len(found) < LEAST_TEXTS:
        raise LlmeError(f"--texts holds {len(found)} different texts, and a fit needs at least {LEAST_TEXTS}")


def first_distinct(texts: Iterable[Text]) -> set[Text]:
    """As many different ones as a fit needs, or all if there are fewer."""
    found: set[Text] = set()
    for text in texts:
        found.add(text)
        if len(found) == LEAST_TEXTS:
            break
    return found


def sample_cost(sizes: Sizes) -> Cost:
    seconds = 1e-5 * sizes.texts
    memory = 100 * MIB + 2 * MOST_CHARACTERS * sizes.texts
    return Cost(memory, 1, 100.0 * sizes.texts, seconds, seconds, lowered_by="--max-texts")


@pipeline_stage("texts", version=1, cost=sample_cost)
def sample_texts(
    executor: StageExecutor, settings: TextSettings, fingerprints: Sequence[str], folder: Folder, draft: Manifest
) -> Sample:
    """Sample the texts. Those with the lowest hashes are taken, so that a file that grows keeps most of its sample."""
    most = settings.max_texts
    rows = content_of(draft["files"])
    with executor.stage(sorted(fingerprints), settings.texts_column, most, rows, returns=Sampling) as stage:
        if not stage.done:
            ordered = dict(sorted(zip(fingerprints, settings.texts, strict=True))).values()
            files = {f"file-{number}": location for number, location in enumerate(ordered)}
            samples = stage.map(_sample_file, files, settings)
            counts = {name: sample["texts"] for name, sample in zip(files, samples, strict=True)}
            stage.result = stage.one(_list_texts, counts, most, folder, draft, name="list")
            stage.discard("file-")
    own = stage.result["texts"]
    return Sample(stage.key, stage.files, own, own + stage.result["random_texts"])


def _cleaned(location: str, settings: TextSettings) -> Iterator[list[str]]:
    for batch in read_texts(location, settings.texts_column, settings.texts_encoding, private=True):
        yield list(filter(None, map(shortened, batch)))


def _sample_file(part: Part, location: str, settings: TextSettings) -> dict[str, int]:
    batches = ((text_hashes(batch), batch) for batch in _cleaned(location, settings))
    return {"texts": save_lowest(part, batches, settings.max_texts)}


def save_lowest(part: Part, batches: Iterable[tuple[np.ndarray, list[str]]], most: int) -> int:
    """Of these batches of hashes and their texts, store those with the `most` lowest hashes. Returns how many."""
    hashes = [np.empty(0, np.uint64)]
    texts = [pa.array([], pa.large_string())]
    highest = np.iinfo(np.uint64).max
    for own, batch in batches:
        hashes.append(own[own <= highest])
        texts.append(pa.array(batch, pa.large_string()).filter(own <= highest))
        if sum(map(len, hashes)) > 1.25 * most:
            lowest, chosen = _lowest(hashes, texts, most)
            hashes = [lowest]
            texts = [chosen]
            if len(lowest) == most:
                highest = lowest[-1]
    lowest, chosen = _lowest(hashes, texts, most)
    part.save(part.name, lowest)
    save_words(part, part.name, chosen)
    return len(chosen)


def _lowest(hashes: list[np.ndarray], texts: list[pa.Array], most: int | None) -> tuple[np.ndarray, pa.Array]:
    """The distinct texts with the lowest hashes, in order."""
    distinct, places = np.unique(np.concatenate(hashes), return_index=True)
    return distinct[:most], pa.concat_arrays(texts).take(places[:most])


def _quota(counts: list[int], most: int) -> int:
    """The most texts that one file may give, so that a large file crowds out no small one."""
    for number, count in enumerate(sorted(counts)):
        share = most // (len(counts) - number)
        if count > share:
            return share
        most -= count
    return max(counts)


def _list_texts(part: Part, counts: dict[str, int], most: int, folder: Folder, draft: Manifest) -> Sampling:
    own = join_samples(part, counts, most)
    random = _random_texts(Result(folder, manifest=draft))
    save_words(part, TEXTS, pa.concat_arrays([own, pa.array(random, pa.large_string())]))
    return {"texts": len(own), "random_texts": len(random)}


def join_samples(part: Part, counts: dict[str, int], most: int) -> pa.Array:
    """At most `most` of the texts that `save_lowest` stored under these names. It stores their weights."""
    files = part.work.files
    names = list(counts)
    quota = _quota(list(counts.values()), most)
    texts = [chunk for name in names for chunk in mapped_words(files, name)[:quota].chunks]
    hashes = [files.array(name)[:quota] for name in names]
    listed, own = _lowest(hashes, texts, None)
    if len(names) > 1:  # a small file holds the user's own subject, which a large general one must not drown
        weights = np.ones(len(own), np.float32)
        largest = max(map(len, hashes))
        for each in sorted(hashes, key=len, reverse=True):
            weights[np.searchsorted(listed, each)] = min(_MOST_WEIGHT, largest / len(each))
        part.save("weights", weights)
    return own


def _random_texts(result: Result) -> list[str]:
    """Common tokens, drawn by their frequency. Fitting to these too keeps texts on other subjects from suffering."""
    known = result.guesser_of(result.common_rows[:_RANDOM_WORDS]).vocabulary.row_of
    tokens = list(filter(is_token, known))
    if not tokens:
        raise LlmeError("none of the words can be a token of a text, so --texts has nothing to fit")
    shares = zipf_probabilities(np.arange(len(tokens)))
    shape = min(RANDOM_TEXTS, 1000 + 2 * len(tokens)), _RANDOM_LENGTH
    drawn = np.random.default_rng(0).choice(len(tokens), shape, p=shares / shares.sum())
    return [" ".join(tokens[place] for place in text) for text in drawn]
