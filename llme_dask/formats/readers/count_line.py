"""The count line of word2vec's text and binary files, and holding a file to it."""

from dataclasses import dataclass

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.rows import BLOCK_BYTES, Notices

ACCEPT_TRUNCATED = "--allow-truncated reads what is there"


@dataclass(frozen=True)
class CountLine:
    count: int
    source: Source

    def check_size(self, size: int | None, least_row_bytes: int) -> None:
        """Refuse at once a file that cannot hold the rows. A small one is read instead, for a more exact message."""
        needed = min(self.count, self.source.first or self.count) * least_row_bytes
        if size is not None and BLOCK_BYTES < size < needed and not self.source.allow_truncated:
            raise LlmeError(
                f"the file is truncated: the header promises {self.count:,} rows, "
                f"which {size:,} bytes cannot hold; {ACCEPT_TRUNCATED}"
            )

    def check_found(self, found: int, notices: Notices, cut_inside: str | None = None) -> None:
        """Compare with the number of whole rows. `cut_inside` names an unfinished last one."""
        tally = f"the header promises {self.count:,} rows and {found:,} were found"
        if found < self.count or cut_inside:
            fault = f"the file is truncated{f' inside {cut_inside}' if cut_inside else ''}: {tally}"
            if not self.source.allow_truncated:
                raise LlmeError(f"{fault}; {ACCEPT_TRUNCATED}")
            notices.add(fault)
        elif found > self.count:
            notices.add(f"{tally}; all were read")
