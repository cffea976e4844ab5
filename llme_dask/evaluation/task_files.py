"""Reads each kind of task from its files. `spell` applies the rule for letter case to every word."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

from llme_dask.errors import LlmeError, log
from llme_dask.evaluation.analogies import Analogies, GradedRelations, LabelledPairs, MaxDiff, Pair, Relation
from llme_dask.evaluation.classification import FOLDS, TRAINING_ONLY
from llme_dask.evaluation.related_pairs import RelatedPairs
from llme_dask.evaluation.similarity import RatedPairs
from llme_dask.evaluation.text_tasks import LabelledCounts, LabelledTexts, RatedSentences, Retrieval
from llme_dask.formats.cells import (
    BETWEEN_SPACES,
    decimal_marks,
    finite_number,
    is_whole,
    may_group_thousands,
    thousands_doubt,
)
from llme_dask.formats.containers.lines import read_lines
from llme_dask.formats.containers.opening import suffix_and_codec
from llme_dask.formats.rows import composed
from llme_dask.formats.tables.html_text import visible_text
from llme_dask.formats.tables.reader import Shape, Table, headed
from llme_dask.formats.tables.texts import open_any_table

Spell = Callable[[str], str]
_COUNTED_WORD = re.compile(r".*:\d+(\.\d+)?")
_ITEM = "(word|w|term|token|concept|item)"
_SENTENCE = "(sentence|sent|s|text|question|phrase)"
_RATING = "(human|mean|average|gold)?(score|rating|sim|similarity|relatedness|mean)|human|gold|simlex999"
_LABEL = "labels?|class|category|sentiment|polarity|topic|intent|target|tag"
_TEXT = "texts?|sentence|review|document|content|message|comment|body|tweet|utterance"

_PAIRS = Shape(
    "two words and a rating (or put the columns under the headings word1, word2 and score)",
    headed(f"{_ITEM}(1|a|one)?|a|first(word)?|left", f"{_ITEM}(2|b|two)?|b|second(word)?|right", _RATING),
    lambda cells: len(cells) >= 3 and all(cells[:3]) and finite_number(cells[2]) is not None,
)
_THING = "((word|w|term|token|concept|item|product|article|sku)(id)?|id)"
_UNRATED_PAIRS = Shape(
    "two words, since the first rows have no rating (or put the columns under the headings item1 and item2)",
    headed(
        (f"{_THING}(1|a|one)(id)?|a|(first|left|from|source|query){_THING}?", _THING),
        (f"{_THING}(2|b|two)(id)?|b|(second|right|to|target|related|other){_THING}?|bought(with|together)", _THING),
    ),
    lambda cells: len(cells) == 2 and all(cells),
)
_ANALOGIES = Shape(
    "four words (or put the columns under the headings a, b, c and d)",
    headed(
        f"{_ITEM}?a|{_ITEM}1",
        f"{_ITEM}?b|{_ITEM}2",
        f"{_ITEM}?c|{_ITEM}3",
        f"{_ITEM}?d|{_ITEM}4|answer|expected|target",
    ),
    lambda cells: len(cells) == 4 and all(cells),
    comments=("# ", ": "),
)
_TEXTS = Shape(
    "a label and a text (or put the columns under the headings label and text)",
    headed(_LABEL, _TEXT),
    lambda cells: len(cells) == 2 and all(cells),
    has_texts=True,
    label_first=True,
)
_SENTENCE_PAIRS = _PAIRS._replace(
    expected="two sentences and a rating (or put the columns under the headings sentence1, sentence2 and score)",
    columns=headed(f"{_SENTENCE}(1|a|one)?|a|first|left", f"{_SENTENCE}(2|b|two)?|b|second|right", (_RATING, "label")),
    has_texts=True,
)
_SEARCHED_TEXTS = _TEXTS._replace(columns=headed((_LABEL, "(doc|document)id", "id"), (_TEXT, "query|question|passage")))
_QUERIES = Shape(
    "a query and its document (or put the columns under the headings query and document)",
    headed("query|question|search", ("document|doc|passage|answer|positive", _TEXT)),
    lambda cells: len(cells) == 2,
    has_texts=True,
)


def read_pairs(path: Path, spell: Spell) -> RatedPairs:
    pairs, ratings = _rated(path, _PAIRS)
    return RatedPairs([(spell(composed(first)), spell(composed(second))) for first, second in pairs], ratings)


def read_any_pairs(path: Path, spell: Spell) -> RatedPairs | RelatedPairs:
    """Read pairs with ratings or, if the first rows have none, without."""
    if not _lacks_ratings(path):
        return read_pairs(path, spell)
    rows = open_any_table(str(path), _UNRATED_PAIRS).data()
    pairs = dict.fromkeys((spell(composed(first)), spell(composed(second))) for _, (first, second) in rows)
    distinct = [(first, second) for first, second in pairs if first != second]
    if not distinct:
        raise LlmeError(f"{path} has no pair of two different words")
    return RelatedPairs(distinct)


def _lacks_ratings(path: Path) -> bool:
    """Read the first rows both ways. In doubt they count as rated, so that a bad rating is named and not dropped."""
    rated = _tried_as(path, _PAIRS)
    unrated = _tried_as(path, _UNRATED_PAIRS)
    if rated is None or unrated is None:
        return unrated is not None
    pairs = [cells for _, cells in unrated.filled(unrated.sample) if _UNRATED_PAIRS.fits(cells)]
    if rated.header or not pairs:
        return False
    if unrated.separator == " " and any(re.search("[;|,]", cell) for pair in pairs for cell in pair):
        return False  # `new york,city,high` is no pair of two words
    if unrated.header and 2 in _UNRATED_PAIRS.columns(unrated.header.cells):
        return True  # The third column, where a rating would be, holds ids.
    if not any(_PAIRS.fits(cells) for _, cells in rated.filled(rated.sample)):
        return True
    # Cut at its spaces, `Model 1,Model 2` looks rated. Cut at its comma, `tea cup 7,5` looks unrated.
    ends_in_numbers = all(finite_number(second) is not None for _, second in pairs)
    return rated.separator == " " and unrated.separator != " " and not ends_in_numbers


def _tried_as(path: Path, shape: Shape) -> Table | None:
    """Open a table without warnings, or give None if that fails, as it does where named fields are missing."""
    try:
        return open_any_table(str(path), shape, warn=log.debug)
    except LlmeError:
        return None


def read_sentence_pairs(path: Path, spell: Spell) -> RatedSentences:
    pairs, ratings = _rated(path, _SENTENCE_PAIRS)
    return RatedSentences([visible_text(sentence) for pair in pairs for sentence in pair], ratings)


def _rated(path: Path, shape: Shape) -> tuple[list[list[str]], list[float]]:
    table = open_any_table(str(path), shape)
    rows = list(table.data())
    if wide := [row for row in rows if len(row.cells) > 3]:
        # Between commas, `7,5` could be one number.
        if table.separator == "," and all(is_whole("".join(row.cells[2:4])) for row in wide):
            raise table.fault(wide[0].line, f"the row has a cell too many; expected {shape.expected}")
        log.warning("%s has no header, so only its first 3 columns were read", path)
    marks = decimal_marks(row.cells[2] for row in rows)
    unclear = next((row for row in rows if may_group_thousands(row.cells[2], marks)), None)
    if unclear and all(any(mark in row.cells[2] for row in rows) for mark in ".,"):
        cause = thousands_doubt(unclear.cells[2])
        raise table.fault(unclear.line, f"{cause}; write all ratings with a decimal point only")
    pairs = [row.cells[:2] for row in rows]
    ratings = [cast(float, finite_number(row.cells[2])) for row in rows]  # The shape has checked them.
    return pairs, ratings


def read_analogies(path: Path, spell: Spell) -> Analogies:
    rows = open_any_table(str(path), _ANALOGIES).data()
    return Analogies([tuple(spell(composed(word)) for word in row.cells) for row in rows])


def read_texts(path: Path, spell: Spell, encoding: str = "utf-8") -> LabelledTexts | LabelledCounts:
    """Read a folder with a `train` and a `test` file, or one file, which is cross-validated."""
    if path.is_dir():
        train, test = _labelled_folder(path, ("train",), ("test",), _TEXTS, encoding)
        rows = train + test
        folds = [TRAINING_ONLY] * len(train) + [0] * len(test)
    else:
        rows = _labelled(path, _TEXTS, encoding)
        sizes = Counter(row.label for row in rows)
        if lone := next((row for row in rows if sizes[row.label] == 1), None):
            raise LlmeError(
                f"{path}, line {lone.line}: no other text has the label {lone.label[:40]!r}. Every label needs two "
                "texts; if this is a heading, remove it, or name the columns label and text"
            )
        # Dealt out label by label, so that every fold has its share of each.
        rows.sort(key=lambda row: row.label)
        folds = [place % FOLDS for place in range(len(rows))]
    labels = [row.label for row in rows]
    texts = [row.text for row in rows]
    if len(set(labels)) < 2:
        raise LlmeError(f"{path}: every text has the label {labels[0]!r}, so there is nothing to tell apart")
    plain = [row for row in rows if not all(map(_COUNTED_WORD.fullmatch, BETWEEN_SPACES.findall(row.text)))]
    if 2 * len(plain) >= len(rows):
        return LabelledTexts([visible_text(text) for text in texts], labels, folds)
    if plain:
        raise LlmeError(f"{path}, line {plain[0].line}: most texts are word:count fields, but this one is not")
    return LabelledCounts([_counts(text, spell) for text in texts], labels, folds)


def read_retrieval(path: Path, spell: Spell) -> Retrieval:
    """Read one file of queries beside their documents, or a folder in which labels match queries to documents."""
    if path.is_dir():
        documents, queries = _labelled_folder(path, ("documents", "train"), ("queries", "test"), _SEARCHED_TEXTS)
        texts = [visible_text(row.text) for row in documents + queries]
        return Retrieval(texts, [row.label for row in documents], [(row.label,) for row in queries])
    label_of: dict[str, str] = {}
    wanted: dict[str, list[str]] = defaultdict(list)
    for _, (query, document) in open_any_table(str(path), _QUERIES).data():
        label = label_of.setdefault(document, str(len(label_of)))
        if query:
            wanted[query].append(label)
    if not wanted or len(label_of) < 2:
        raise LlmeError(f"{path} needs a query, and at least two documents to choose from")
    texts = [visible_text(text) for text in [*label_of, *wanted]]
    return Retrieval(texts, list(label_of.values()), [tuple(labels) for labels in wanted.values()])


class _LabelledRow(NamedTuple):
    line: int
    label: str
    text: str


def _labelled_folder(
    folder: Path, known: Sequence[str], tested: Sequence[str], shape: Shape, encoding: str = "utf-8"
) -> tuple[list[_LabelledRow], list[_LabelledRow]]:
    """Read a folder's two files, each called by one of its names. The second may use only the first's labels."""
    paths = [_file_called(folder, names) for names in (known, tested)]
    first, second = (_labelled(path, shape, encoding) for path in paths)
    labels = {row.label for row in first}
    if stray := next((row for row in second if row.label not in labels), None):
        raise LlmeError(f"{paths[1]}, line {stray.line}: {paths[0].name} never uses the label {stray.label[:40]!r}")
    return first, second


def _file_called(folder: Path, names: Sequence[str]) -> Path:
    found = [path for path in folder.iterdir() if _name_without_suffixes(path) in names]
    if len(found) != 1:
        called = " or ".join(names)
        raise LlmeError(f"{folder} needs exactly one file called {called}, such as {names[0]}.csv; it has {len(found)}")
    return found[0]


def _name_without_suffixes(path: Path) -> str:
    """`train` for `Train.csv` and for `train.jsonl.gz`."""
    _, codec = suffix_and_codec(path.name)
    unpacked = Path(path.stem) if codec else path
    return unpacked.stem.lower()


def _labelled(path: Path, shape: Shape, encoding: str) -> list[_LabelledRow]:
    """Read (label, text) rows. The labels come second if that column is both shorter and less varied."""
    rows = list(open_any_table(str(path), shape, encoding).data())
    labels, texts = zip(*(row.cells for row in rows), strict=True)
    if len(set(texts)) < len(set(labels)) and sum(map(len, texts)) < sum(map(len, labels)):
        labels, texts = texts, labels
    return [_LabelledRow(row.line, _label(label), text) for row, label, text in zip(rows, labels, texts, strict=True)]


def _label(label: str) -> str:
    """Spell a label one way: 1, +1 and 1.0 are one label, as are Good and good."""
    # Long ids must stay apart, so this does not go through `float`.
    if whole := re.fullmatch(r"([-+]?\d{1,100})([.,]0*)?", label):
        return str(int(whole[1]))
    return composed(label).lower().removeprefix("__label__")


def _counts(text: str, spell: Spell) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for word, _, count in (field.rpartition(":") for field in BETWEEN_SPACES.findall(text)):
        counts[spell(composed(word))] += float(count)
    return dict(counts)


def read_diffvec(path: Path, spell: Spell) -> LabelledPairs:
    """Read pairs, one a line, below lines such as `: Prefix` that name their relation."""
    pairs = []
    labels = []
    label = None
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
    """Read a relation's questions. A line is one rater's vote: four pairs, then the least and the most typical."""
    votes: dict[tuple[str, ...], tuple[Counter[str], Counter[str]]] = defaultdict(lambda: (Counter(), Counter()))
    for number, line in read_lines(path):
        if line.strip() and not line.startswith("#"):
            fields = line.split("\t")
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
