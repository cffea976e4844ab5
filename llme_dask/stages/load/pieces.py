"""Parses the pieces of a source, one to a task, and puts their rows and warnings in the file's order."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, TypedDict

import pyarrow as pa

from llme_dask.config.source import Source
from llme_dask.engine.executor import Stage
from llme_dask.errors import LlmeError, TransientError
from llme_dask.formats.containers.transport import errors_prefixed_by
from llme_dask.formats.readers.reading import read_piece, split_source
from llme_dask.formats.readers.selection import Selection, duplicates_warning
from llme_dask.formats.rows import Notices, Piece, Position, Rows, shown
from llme_dask.partitions.loaded import Shard, Sharded, shard_rows, write_shards
from llme_dask.stages.load.repeats import without_repeats
from llme_dask.store import Part

_WORDS_REMEMBERED = 500_000


class _Parsed(TypedDict):
    """What one piece held. A piece that `failed` still has the shards of its rows above the fault."""

    shards: list[Any]
    dim: int
    unit: str
    start: int  # the lines that it took to lie before it
    lines: int
    rows: int
    notices: dict[str, Any]
    failed: bool


class Loading:
    """Parses pieces side by side, before their true line numbers are known.

    A piece is parsed again, at its true position, only if it failed, so that the error names the true line, or if
    `--first` ends inside it.
    """

    def __init__(self, stage: Stage[Any], source: Source) -> None:
        self.stage = stage
        self.source = source
        self.notices = Notices()
        self.pieces = split_source(source, self.notices, shard_rows)
        self.parsed: list[_Parsed] = []

    def run(self) -> Sharded:
        """Store the source, and gather its warnings in `notices`. Raises if no word is left."""
        first = self.source.first
        kept = 0
        parsed = self.parsed
        while not (first and kept >= first):
            if parsed and parsed[-1]["failed"]:
                parsed.pop()
                self._parse_next_exactly(None)
            elif len(parsed) == len(self.pieces):
                break
            elif self.pieces[len(parsed)].needs_position:
                self._parse_next_exactly(None if parsed else first)
            else:
                self._parse_ahead(first and first - kept)
            if first:
                kept = self._sharded().count
        loaded = self._sharded()
        if first and loaded.count >= first and len(self.pieces) > 1:
            self._cut(loaded, first)
            loaded = self._sharded()
        self._gather_warnings(loaded)
        return loaded

    def _parse_ahead(self, wanted: int | None) -> None:
        """Parse the next pieces that should hold the `wanted` rows, or all. Keep them up to the first that fails."""
        batch = {}
        rows = 0
        for number, piece in list(enumerate(self.pieces))[len(self.parsed) :]:
            if piece.needs_position or (wanted and rows >= wanted):
                break
            batch[f"piece-{number:05}"] = piece
            rows = rows + piece.rows
        for outcome in self.stage.map(_parse, batch, self.source.model_copy(update={"first": None}), None):
            self.parsed.append(outcome)
            if outcome["failed"]:
                break

    def _parse_next_exactly(self, first: int | None) -> None:
        number = len(self.parsed)
        source = self.source.model_copy(update={"first": first})
        position = Position(sum(each["lines"] for each in self.parsed), sum(each["rows"] for each in self.parsed))
        name = f"exact-{number:05}-{first or 'all'}"
        self.parsed.append(self.stage.one(_parse, self.pieces[number], source, position, name=name))

    def _cut(self, loaded: Sharded, first: int) -> None:
        """Parse again the piece that holds word number `first`, as far as that word."""
        stored = loaded.stored_row(first - 1) + 1
        for number, outcome in enumerate(self.parsed):
            if stored <= (rows := sum(shard[1] for shard in outcome["shards"])):
                del self.parsed[number:]
                return self._parse_next_exactly(stored)
            stored -= rows

    def _sharded(self) -> Sharded:
        """The pieces parsed so far, without their repeated words."""
        shards = tuple(Shard(*shard) for outcome in self.parsed for shard in outcome["shards"])
        count = sum(shard.rows for shard in shards)
        dim = max(outcome["dim"] for outcome in self.parsed)
        loaded = Sharded(self.source.name, "", self.stage.files, count, dim, shards, ())
        may_repeat = count > _WORDS_REMEMBERED or sum(bool(outcome["shards"]) for outcome in self.parsed) > 1
        return without_repeats(self.stage, loaded) if may_repeat else loaded

    def _gather_warnings(self, loaded: Sharded) -> None:
        """Gather the pieces' warnings at their true places."""
        lines = 0
        repeated = {shard.name: shard.skipped for shard in loaded.stored}
        for outcome in self.parsed:
            shift = lines - outcome["start"]
            self.notices.extend(Notices(outcome["notices"]), shift)
            for name, *_ in outcome["shards"]:
                if repeated.get(name):
                    word, place = loaded.first_skipped(name)
                    kind = duplicates_warning(self.source)
                    total = sum(repeated.values())
                    self.notices.add(kind, shown(word), (outcome["unit"], shift + place), total)
                    repeated = {}
            lines += outcome["lines"]
        words = chain.from_iterable(loaded.words(shard).to_pylist() for shard in range(len(loaded.shards)))
        with errors_prefixed_by(self.source.path):
            Selection(self.source, self.notices).finish(sum(each["rows"] for each in self.parsed), loaded.count, words)


def _parse(part: Part, piece: Piece, source: Source, known: Position | None) -> _Parsed:
    """Write a piece's shards. Unless its position is `known`, a fault in the input is noted and not raised."""
    start = known or Position()
    position = Position(start.lines, start.rows)
    notices = Notices()
    outcome = _Parsed(
        shards=[], dim=0, unit="", start=start.lines, lines=0, rows=0, notices=notices.kinds, failed=False
    )

    def blocks() -> Iterator[Rows]:
        try:
            for rows in read_piece(source, piece, notices, position, _WORDS_REMEMBERED):
                outcome["dim"] = rows.vectors.shape[1]
                outcome["unit"] = rows.unit
                yield rows
        except LlmeError as error:
            if known or isinstance(error, TransientError):
                raise
            outcome["failed"] = True

    outcome["shards"] = write_shards(part, blocks())
    outcome["lines"] = position.lines - start.lines
    outcome["rows"] = position.rows - start.rows
    pa.default_memory_pool().release_unused()
    return outcome
