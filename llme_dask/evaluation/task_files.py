"""Reads each kind of task from its files. `spell` applies the rule for letter case to every word."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from llme_dask.errors import LlmeError
from llme_dask.evaluation.analogies import Analogies, GradedRelations, MaxDiff, Pair, Relation
from llme_dask.evaluation.classification import FOLDS, TRAINING_ONLY, LabelledPairs, LabelledTexts, Text
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.formats.tables import TableRow, TableShape, read_lines, read_rows

Spell = Callable[[str], str]
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?")
_COUNTED_WORD = re.compile(r"(.+):(\d+(?:\.\d+)?)")
_ITEM = "(word|w|term|token|concept|item)"

_PAIRS = TableShape(
    "two words and a rating (or put the columns under the headings word1, word2 and score)",
    [
        f"{_ITEM}(1|a|one)?|a|first(word)?|left",
        f"{_ITEM}(2|b|two)?|b|second(word)?|right",
        "(human|mean|average|gold)?(score|rating|sim|similarity|relatedness|mean)|human|gold|simlex999",
    ],
    lambda cells: len(cells) == 3 and all(cells) and bool(_NUMBER.fullmatch(cells[2])),
    extra_columns=True,
)
_ANALOGIES = TableShape(
    "four words (or put the columns under the headings a, b, c and d)",
    [
        f"{_ITEM}?a|{_ITEM}1|first",
        f"{_ITEM}?b|{_ITEM}2|second",
        f"{_ITEM}?c|{_ITEM}3|third",
        f"{_ITEM}?d|{_ITEM}4|fourth|answer|expected|target",
    ],
    lambda cells: len(cells) == 4 and all(cells),
)
_TEXTS = TableShape(
    "a label and a text (or put the columns under the headings label and text)",
    [
        "labels?|class|category|sentiment|polarity|topic|intent|target|tag",
        "texts?|sentence|review|document|content|message|comment|body|tweet|utterance",
    ],
    lambda cells: len(cells) == 2 and all(cells),
    texts=True,
    last_runs_on=True,
)


def read_pairs(path: Path, spell: Spell) -> RatedPairs:
    rows = list(read_rows(path, _PAIRS))
    with_comma = next((row for row in rows if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", row.cells[2])), None)
    if with_comma and any("." in row.cells[2] for row in rows):
        raise LlmeError(
            f"{path}, line {with_comma.line}: the comma in {with_comma.cells[2]} could mark decimals or thousands; "
            "write all ratings with a decimal point only"
        )
    pairs = [(spell(first), spell(second)) for _, (first, second, _) in rows]
    return RatedPairs(pairs, [float(row.cells[2].replace(",", ".")) for row in rows])


def read_analogies(path: Path, spell: Spell) -> Analogies:
    return Analogies([tuple(map(spell, row.cells)) for row in read_rows(path, _ANALOGIES)])


def read_texts(path: Path, spell: Spell, encoding: str = "utf-8-sig") -> LabelledTexts:
    """A folder with a `train` and a `test` file, or one file, which is cross-validated."""
    if path.is_dir():
        train, test = (_labelled(_split_file(path, name), spell, encoding) for name in ("train", "test"))
        known = {label for _, label, _ in train}
        if stray := next(((number, label) for number, label, _ in test if label not in known), None):
            raise LlmeError(f"{path}: line {stray[0]} of test has the label {stray[1]!r}, which train never uses")
        texts = [Text(label, counts, TRAINING_ONLY) for _, label, counts in train]
        texts += [Text(label, counts, 0) for _, label, counts in test]
    else:
        rows = _labelled(path, spell, encoding)
        sizes = Counter(label for _, label, _ in rows)
        if lone := next(((number, label) for number, label, _ in rows if sizes[label] == 1), None):
            raise LlmeError(
                f"{path}, line {lone[0]}: no other text has the label {lone[1][:40]!r}. Every label needs two texts; "
                "if this is a heading, remove it, or name the columns label and text"
            )
        # Dealt out label by label, so that every fold has its share of each.
        rows.sort(key=lambda row: row[1])
        texts = [Text(label, counts, place % FOLDS) for place, (_, label, counts) in enumerate(rows)]
    if len({text.label for text in texts}) < 2:
        raise LlmeError(f"{path}: every text has the label {texts[0].label!r}, so there is nothing to tell apart")
    return LabelledTexts(texts)


def _split_file(folder: Path, name: str) -> Path:
    found = [path for path in folder.iterdir() if path.stem.lower() == name]
    if len(found) != 1:
        raise LlmeError(f"{folder} needs exactly one file called {name}, such as {name}.csv; it has {len(found)}")
    return found[0]


def _labelled(path: Path, spell: Spell, encoding: str) -> list[tuple[int, str, dict[str, float]]]:
    rows = list(read_rows(path, _TEXTS, encoding))
    firsts, seconds = zip(*(row.cells for row in rows), strict=True)
    if len(set(seconds)) < len(set(firsts)) and sum(map(len, seconds)) < sum(map(len, firsts)):
        rows = [TableRow(number, cells[::-1]) for number, cells in rows]
    counted = all(_COUNTED_WORD.fullmatch(field) for row in rows for field in row.cells[1].split())
    return [(number, _label(label), _counts(text, spell, counted)) for number, (label, text) in rows]


def _label(label: str) -> str:
    """1, +1 and 1.0 are one label, as are Good and good."""
    if re.fullmatch(r"[-+]?\d+([.,]0*)?", label):
        return str(int(re.split("[.,]", label)[0]))
    return label.lower().removeprefix("__label__")


def _counts(text: str, spell: Spell, counted: bool) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    if counted:
        for word, _, count in (field.rpartition(":") for field in text.split()):
            counts[spell(word)] += float(count)
    else:
        for word in _words(text):
            counts[spell(word)] += 1
    return dict(counts)


def _words(text: str) -> list[str]:
    """Runs of letters and digits, with inner hyphens and apostrophes. `\\w` alone would cut Hindi at its vowels."""
    marks = "".join(sorted(character for character in set(text) if unicodedata.category(character)[0] == "M"))
    run = rf"\w[\w{marks}]*"
    return re.findall(rf"{run}(?:['-]{run})*", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def read_diffvec(path: Path, spell: Spell) -> LabelledPairs:
    """Pairs, one a line, below lines such as `: Prefix` that name their relation."""
    pairs, labels, label = [], [], None
    for number, line in read_lines(path):
        if line.startswith(":"):
            label = line[1:].strip()
        elif words := line.split():
            if len(words) != 2 or label is None:
                raise LlmeError(f"{path}, line {number}: expected two words, below a line such as ': Relation'")
            pairs.append((spell(words[0]), spell(words[1])))
            labels.append(label)
    return LabelledPairs(pairs, labels)


def read_semeval(folder: Path, spell: Spell) -> GradedRelations:
    relations = []
    listing = folder / "subcategories-paradigms.txt"
    for number, line in read_lines(listing):
        if not line.strip():
            continue
        fields = [field.strip() for field in line.split(",")]
        paradigms = [_pair(field, spell, f"{listing}, line {number}") for field in fields[4:] or [""]]
        answers = folder / "Phase2Answers" / f"Phase2Answers-{fields[0]}{fields[1]}.txt"
        relations.append(Relation(paradigms, _read_maxdiff(answers, spell)))
    return GradedRelations(relations)


def _read_maxdiff(path: Path, spell: Spell) -> list[MaxDiff]:
    """Each line is one rater's vote: four pairs, then the least and the most typical of them."""
    votes: dict[tuple[str, ...], tuple[Counter[str], Counter[str]]] = defaultdict(lambda: (Counter(), Counter()))
    for number, line in read_lines(path):
        if line.strip() and not line.startswith("#"):
            fields = line.rstrip("\n").split("\t")
            if len(fields) < 6:
                raise LlmeError(f"{path}, line {number}: expected four pairs and two votes, separated by tabs")
            for tally, vote in zip(votes[tuple(fields[:4])], fields[4:6], strict=True):
                tally[vote] += 1
    if not votes:
        raise LlmeError(f"{path} has no questions")
    return [
        MaxDiff(tuple(_pair(pair, spell, str(path)) for pair in pairs), _winners(pairs, least), _winners(pairs, most))
        for pairs, (least, most) in votes.items()
    ]


def _winners(pairs: tuple[str, ...], tally: Counter[str]) -> tuple[int, ...]:
    top = max(tally[pair] for pair in pairs)
    return tuple(place for place, pair in enumerate(pairs) if tally[pair] == top)


def _pair(field: str, spell: Spell, where: str) -> Pair:
    first, colon, second = field.strip('" ').partition(":")
    if not colon:
        raise LlmeError(f"{where}: expected a pair such as flower:tulip, but found {field!r}")
    return spell(first.strip()), spell(second.strip())
