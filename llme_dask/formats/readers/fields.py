"""The ways in which a line of text holds a word and its values."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from llme_dask.errors import LlmeError
from llme_dask.formats.cells import OpenCellError, QuoteError, parse_number, split_cells
from llme_dask.formats.rows import MAX_WORD, shown

_TOKEN = re.compile(r"[^ \t]+")
_LAST_SPACE_BEFORE_LIST = re.compile(r"(.*)(?<!,) (.*)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
_OPEN_ARRAY = re.compile(r" *+[-+\d.e]++(?:,?\s++[-+\d.e]++)++,?\s*")
_FLOAT_ID = re.compile(r" *-?\d+[.,]0+ *")


def is_value(text: str, decimal: str) -> bool:
    """Whether this is a number in ASCII digits, as the values of vectors are. Other digits belong to words."""
    is_ascii = text.isascii() or text.replace("\N{MINUS SIGN}", "-").isascii()
    return is_ascii and parse_number(text, decimal) is not None


def is_float_id(text: str) -> bool:
    """Whether this is an integer that has passed through a float, such as `101.0`."""
    return _FLOAT_ID.fullmatch(text) is not None


def unpacked(cell: str) -> list[str]:
    """The values of a whole vector in a cell: `0.1 0.2`, `0.1,0.2`, `[0.1, 0.2]`, or as NumPy and Postgres print."""
    if "np." in cell:
        cell = _NUMPY_SCALAR.sub(r"\1", cell)
    cell = cell.strip(" \t[](){}").rstrip(",")
    return cell.replace("\n", " ").split(",") if "," in cell else cell.split()


def list_length(cell: str) -> int:
    """How many numbers a cell lists, or 0 if it is no list. On its own, 1,5 is one number with a decimal comma."""
    values = unpacked(cell)
    is_list = len(values) > 1 and all(is_value(value, ".") for value in values) and not is_value(cell, ",")
    return len(values) if is_list else 0


def with_arrays_joined(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Join the numbered lines over which NumPy has wrapped an array in a cell."""
    lines = iter(lines)
    for number, line in lines:
        while len(line) <= 2 * MAX_WORD and _is_open_array(line):
            following = next(lines, None)
            if following is None:
                break
            line += f" {following[1]}"
        yield number, line


def _is_open_array(line: str) -> bool:
    before, bracket, values = line.rpartition("[")
    return bool(bracket and before.endswith(tuple('\t,;|"')) and _OPEN_ARRAY.fullmatch(values))


def wrong_count(found: int, dim: int) -> str:
    return f"the row has {found} value{'' if found == 1 else 's'} where {dim} are expected"


@dataclass(frozen=True)
class Spaced:
    """`word 0.1 0.2`. Whatever stands before the last `dim` numbers is the word."""

    decimal: str = "."
    dim: int = 0
    indented: bool = False
    words_end_in_numbers: bool = False

    def cells(self, line: str) -> list[str]:
        return _TOKEN.findall(line)

    def count_values(self, line: str) -> int:
        """How many values the line seems to hold."""
        cells = self.cells(line)
        after_word = cells if line[0] in " \t" else cells[1:]
        for count, cell in enumerate(reversed(after_word)):
            if not is_value(cell, self.decimal):
                return count
        return len(after_word)

    def split(self, line: str) -> tuple[str, list[str]]:
        word, *values = line.rstrip(" \t").split(" ")
        if len(values) == self.dim and "" not in values and "\t" not in line:
            return word, values
        tokens = list(_TOKEN.finditer(line))[-self.dim :]
        if len(tokens) < self.dim or tokens[0].start() == 0:
            raise LlmeError(wrong_count(self.count_values(line), self.dim))
        word = line[: tokens[0].start() - 1]
        stripped = word.strip(" \t") if self.indented else word.rstrip(" ")
        word = stripped or word  # A space may itself be a word.
        if " " in word.rpartition("\r")[0]:
            raise LlmeError("the line holds several rows, as the file mixes kinds of line end; save it with one kind")
        before, _, last = word.rpartition(" ")
        ends_in_number = bool(before) and is_value(last, self.decimal)
        if ends_in_number and not self.words_end_in_numbers and self.count_values(line) > self.dim:
            raise LlmeError(
                f"{wrong_count(self.count_values(line), self.dim)}; "
                f"if {shown(word)} is a word, give --values-per-row {self.dim}"
            )
        return word, [token[0] for token in tokens]


@dataclass(frozen=True)
class Listed:
    """`word 0.1,0.2`."""

    decimal: str = "."
    dim: int = 0

    def cells(self, line: str) -> list[str]:
        line = line.rstrip(" \t")
        match = _LAST_SPACE_BEFORE_LIST.fullmatch(line)
        word, values = match.groups() if match else line.partition(" ")[::2]
        return [word, *unpacked(values)]

    def count_values(self, line: str) -> int:
        word, *values = self.cells(line)
        is_csv = word.endswith(",") and ", " in line[len(word) :]
        return sum(is_value(value, self.decimal) for value in values) if len(values) > 1 and not is_csv else 0

    def split(self, line: str) -> tuple[str, list[str]]:
        word, *values = self.cells(line)
        if len(values) != self.dim:
            raise LlmeError(wrong_count(len(values), self.dim))
        return word, values


@dataclass(frozen=True)
class Delimited:
    """CSV and its kin. With `packed`, a single cell holds the whole vector."""

    separator: str
    decimal: str = "."
    dim: int = 0
    quoted: bool = True
    word_column: int | None = 0
    value_columns: tuple[int, ...] = ()
    width: int = 0  # the number of columns
    packed: bool = False
    padded: bool = False  # spaces stand beside the separators, and are no part of the words

    def cells(self, line: str) -> list[str]:
        try:
            return split_cells(line, self.separator, quoted=self.quoted)
        except QuoteError:
            return [line]

    def count_values(self, line: str) -> int:
        cells = self.cells(line) if self.separator in line else [""]
        numbers = sum(is_value(cell, self.decimal) for cell in cells)
        if len(cells) > 1 and self.decimal == ".":
            return max([numbers, *(list_length(cells[column]) for column in self.list_columns(cells, numbers))])
        return numbers

    def list_columns(self, cells: list[str], numbers: int = 0) -> list[int]:
        """The cells that hold a list of numbers: any in brackets, and the last if the row has few other `numbers`."""
        filled = [column for column, cell in enumerate(cells) if cell.strip()]
        likely = [n for n in filled if cells[n].lstrip().startswith(("[", "{")) or (n == filled[-1] and numbers <= 2)]
        return [column for column in likely if list_length(cells[column])]

    def split(self, line: str) -> tuple[str, list[str]]:
        if self.packed and _is_open_array(line):
            raise OpenCellError("a bracket opens here and never closes")
        cells = split_cells(line, self.separator, quoted=self.quoted)
        word_column = self.word_column or 0
        while len(cells) > word_column + 1 and not cells[-1].strip(" "):
            cells.pop()
        if len(cells) != self.width:
            self._check_width(cells, max(*self.value_columns, word_column))
        values = [cells[column] for column in self.value_columns]
        if self.packed:
            values = unpacked(values[0])
            if len(values) != self.dim:
                raise LlmeError(wrong_count(len(values), self.dim))
        word = "" if self.word_column is None else cells[self.word_column]
        if self.padded:
            word = word.strip(" \t") or word
        return word, values

    def _check_width(self, cells: list[str], last_used: int) -> None:
        """Refuse a row of another width than the table's, unless it only lacks columns that are not read."""
        if not self.quoted and cells[0].startswith('"') and cells[0].count('"') % 2 == 1:
            raise LlmeError("the row has the wrong length; in TSV, quotes cannot hold a tab or line break, so use CSV")
        if last_used < len(cells) < self.width:
            return
        if self.packed:
            fault = f"the row has {len(cells)} cells where {self.width} are expected"
        else:
            other_columns = self.width - self.dim
            fault = wrong_count(max(0, len(cells) - other_columns), self.dim)
        if len(cells) > self.width and self.quoted:
            fault += f"; a word that holds {self.separator!r} needs quotes"
        raise LlmeError(fault)


Style = Spaced | Listed | Delimited
