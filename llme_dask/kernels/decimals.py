"""Parses lines of a word and plain decimals, which is how the large public files are written."""

import numpy as np

from llme_dask.kernels.compiled import in_place_kernel

_LINE_FEED, _RETURN, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E = b"\n\r +-.09e"
_LOWER_CASE_BIT = 32
_MOST_DIGITS = 15  # and powers of ten up to 22 are exact in float64, so one operation rounds correctly
_POWERS = 10.0 ** np.arange(23)
# The low bits that a float64 loses as it becomes a float32, and their value halfway between two float32s.
_DROPPED_BITS = (1 << 29) - 1
_HALFWAY = 1 << 28


@in_place_kernel
def _digits(text: np.ndarray, place: int, value: int) -> tuple[int, int]:
    """Append the digits from `place` on to `value`. Returns where they end, and it."""
    while _ZERO <= text[np.uint64(place)] <= _NINE:
        value = value * 10 + (text[np.uint64(place)] - _ZERO)
        place += 1
    return place, value


@in_place_kernel
def _number(text: np.ndarray, start: int) -> tuple[int, np.float32]:
    """Where the number ends, and its nearest float32; -1 if it is not plain, or might be rounded wrongly."""
    sign_bit = 1 if text[np.uint64(start)] == _MINUS else 0
    first_digit = start + sign_bit
    place, whole = _digits(text, first_digit, 0)
    digits = place - first_digit
    power = 0
    if text[np.uint64(place)] == _POINT:
        end, whole = _digits(text, place + 1, whole)
        decimals = end - (place + 1)
        digits += decimals
        power = -decimals
        place = end
    if text[np.uint64(place)] | _LOWER_CASE_BIT == _E:
        sign = text[place + 1]
        first = place + 2 if sign in (_MINUS, _PLUS) else place + 1
        place, exponent = _digits(text, first, 0)
        if not 0 < place - first < 4:
            return -1, np.float32(0)
        power += -exponent if sign == _MINUS else exponent
    if not 0 < digits <= _MOST_DIGITS or abs(power) >= len(_POWERS):
        return -1, np.float32(0)
    value = np.float64(whole / _POWERS[-power] if power < 0 else whole * _POWERS[power])
    # A whole number is exact. Any other has been rounded once already, perhaps to just halfway between two.
    if power and np.float64(value).view(np.int64) & _DROPPED_BITS == _HALFWAY:
        return -1, np.float32(0)
    return place, np.int32(np.float32(value).view(np.int32) | (sign_bit << 31)).view(np.float32)


@in_place_kernel
def parse_lines(text: np.ndarray, vectors: np.ndarray, words: np.ndarray) -> int:
    """Parse uint8 `text`, which is one line per row of `vectors` and ends with a line feed.

    Fills `vectors`, and `words` with each line's word and a line feed. Returns how many bytes the words take, or -1
    unless every line is a word and a row of plain decimals, one space apart.
    """
    place = 0
    size = 0
    for row in range(len(vectors)):
        while text[place] != _SPACE:
            if text[place] in (_LINE_FEED, _RETURN):
                return -1
            words[size] = text[place]
            size += 1
            place += 1
        words[size] = _LINE_FEED
        size += 1
        for column in range(vectors.shape[1]):
            if text[np.uint64(place)] != _SPACE:
                return -1
            place, number = _number(text, place + 1)
            vectors[row, column] = number
            if place < 0:
                return -1
        if text[place] == _SPACE:
            place += 1
        if text[place] == _RETURN:
            place += 1
        if text[place] != _LINE_FEED:
            return -1
        place += 1
    return size
