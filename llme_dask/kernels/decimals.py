"""Parses lines of a word and plain decimals, which is how the large public files are written."""

import numpy as np

from llme_dask.kernels.compiled import kernel

_LINE_FEED, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r +-.09e"
_MOST_DIGITS = 15  # and powers of ten up to 22 are exact in float64, so one operation rounds correctly
_POWERS = 10.0 ** np.arange(23)
# The low bits that a float64 loses as it becomes a float32, and their value at a tie.
_DROPPED_BITS = (1 << 29) - 1
_HALFWAY = 1 << 28


@kernel
def _digits(text: np.ndarray, place: int, value: int) -> tuple[int, int]:
    """Append the digits from `place` on to `value`. Returns where they end, and it."""
    while _ZERO <= text[np.uint64(place)] <= _NINE:
        value = value * 10 + (text[np.uint64(place)] - _ZERO)
        place += 1
    return place, value


@kernel
def _number(text: np.ndarray, start: int) -> tuple[int, np.float32]:
    """Where the number ends, and its nearest float32; -1 if it is not plain, or might be rounded wrongly."""
    negative = np.int64(text[np.uint64(start)] == _MINUS)
    place, whole = _digits(text, start + negative, 0)
    digits = place - start - negative
    power = 0
    if text[np.uint64(place)] == _POINT:
        end, whole = _digits(text, place + 1, whole)
        place, power = end, place + 1 - end
    digits -= power
    if text[np.uint64(place)] | 32 == _E:
        sign = text[place + 1]
        first = place + 1 + np.int64((sign == _MINUS) | (sign == _PLUS))
        place, exponent = _digits(text, first, 0)
        digits *= np.int64(0 < place - first < 4)
        power += -exponent if sign == _MINUS else exponent
    if not 0 < digits <= _MOST_DIGITS or abs(power) >= len(_POWERS):
        return -1, np.float32(0)
    value = np.float64(whole / _POWERS[-power] if power < 0 else whole * _POWERS[power])
    # A whole number is exact. Any other has been rounded once already, perhaps onto a tie.
    if power and np.float64(value).view(np.int64) & _DROPPED_BITS == _HALFWAY:
        return -1, np.float32(0)
    return place, np.int32(np.float32(value).view(np.int32) | negative << 31).view(np.float32)


@kernel
def parse_lines(text: np.ndarray, vectors: np.ndarray, words: np.ndarray) -> int:
    """Parse uint8 `text`, which is one line per row of `vectors` and ends with a line feed.

    Fills `vectors`, and `words` with each line's word and a line feed. Returns how many bytes the words take, or -1
    unless every line is a word and a row of plain decimals, one space apart.
    """
    place = size = 0
    for row in range(len(vectors)):
        while text[place] != _SPACE:
            if text[place] in (_LINE_FEED, _RETURN):
                return -1
            words[size] = text[place]
            size = size + 1
            place = place + 1
        words[size] = _LINE_FEED
        size = size + 1
        for column in range(vectors.shape[1]):
            if text[np.uint64(place)] != _SPACE:
                return -1
            place, vectors[row, column] = _number(text, place + 1)
            if place < 0:
                return -1
        place += int(text[place] == _SPACE)
        place += int(text[place] == _RETURN)
        if text[place] != _LINE_FEED:
            return -1
        place += 1
    return size
