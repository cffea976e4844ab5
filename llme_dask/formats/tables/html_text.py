"""Turns a text that is HTML into what a browser would show of it. Markup would otherwise outweigh the words."""

import html
import re
from html.entities import html5
from html.parser import HTMLParser

_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())  # noqa: SIM905
_UNSHOWN = frozenset("script style template title xml".split())  # noqa: SIM905
_INLINE = frozenset(
    "a abbr b bdi bdo big cite code del dfn em font i ins kbd mark nobr q s samp small span strike strong sub sup "  # noqa: SIM905
    "time tt u var wbr".split()
)
_BLOCKS = frozenset(
    "address article aside blockquote body button caption center dd details div dl dt figcaption figure footer form "  # noqa: SIM905
    "h1 h2 h3 h4 h5 h6 head header html iframe label li main nav noscript ol option p pre section select summary svg "
    "table tbody td textarea tfoot th thead tr ul".split()
)
_ELEMENTS = _VOID | _UNSHOWN | _INLINE | _BLOCKS
# These are often written with no attribute and no end tag.
_STAND_ALONE = frozenset({"br", "hr", "p", "li"})
_TAG = re.compile(r"<(/?)([a-z][a-z0-9]*+)(\s[^<>]*+|/?)>", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\s++[a-z][\w:-]*+(?:=|\s*+=\s*+["'])""", re.IGNORECASE)
_DOCUMENT_START = re.compile(r"\s*+<(?:!doctype\s++html|html[\s>]|!--)", re.IGNORECASE)
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|([A-Za-z][A-Za-z\d]{1,30}));")
_LONG_ENTITY = re.compile(r"&#\d{8,}")
_HIDING_STYLE = re.compile(r"display\s*+:\s*+none|visibility\s*+:\s*+hidden", re.IGNORECASE)


def visible_text(text: str) -> str:
    """The text that a browser shows if `text` is HTML. Otherwise only entities such as `&amp;` change."""
    if "<" in text and is_html(text):
        return _rendered(text)
    if "&" not in text:
        return text
    unescaped = _ENTITY.sub(_character, text)
    # Some exports escape a whole cell of HTML once more.
    if text.lstrip().startswith("&lt;") and is_html(unescaped):
        return _rendered(unescaped)
    return unescaped


def is_html(text: str) -> bool:
    """Whether the text uses an element of HTML. `a < b`, `List<String>` and `the <div> tag` do not."""
    if _DOCUMENT_START.match(text):
        return True
    opened = set()
    for slash, spelling, rest in _TAG.findall(text):
        name = spelling.lower()
        if name not in _ELEMENTS:
            continue
        if slash:
            if name in opened or name == "br":
                return True
        elif rest.strip() == "/" or _ATTRIBUTE.match(rest) or (name in _STAND_ALONE and not rest.strip()):
            return True
        else:
            opened.add(name)
    return False


def _character(entity: re.Match[str]) -> str:
    """`html.unescape` alone would also take the start of an unknown name, as in `&copyright;`."""
    name = entity[1]
    if name and f"{name};" not in html5:
        return entity[0]
    return html.unescape(entity[0]).replace("\N{NO-BREAK SPACE}", " ")


def _rendered(text: str) -> str:
    # The parser raises at `<![` before an unknown name, and at a character number of thousands of digits.
    markup = _LONG_ENTITY.sub(" ", text.replace("<![", "<! ["))
    parser = _VisibleText()
    # The last tag flushes the text before it. `close` would do so too, but in quadratic time on unfinished tags.
    parser.feed(f"{markup}<br>")
    return " ".join("".join(parser.parts).split())


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hiding_element: str | None = None
        self._depth = 0  # how many elements of that name are open

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if self._hiding_element is None and _hides_content(tag, dict(attrs)):
            self._hiding_element = tag
        if tag == self._hiding_element:
            self._depth += 1
        self._separate_words(tag)

    def handle_endtag(self, tag: str) -> None:
        if tag == self._hiding_element:
            self._depth -= 1
            if self._depth == 0:
                self._hiding_element = None
        self._separate_words(tag)

    def handle_data(self, data: str) -> None:
        if self._hiding_element is None:
            self.parts.append(data)

    def _separate_words(self, tag: str) -> None:
        if tag not in _INLINE:
            self.parts.append(" ")


def _hides_content(tag: str, attributes: dict[str, str | None]) -> bool:
    if tag in _VOID or tag in _STAND_ALONE:  # With no end tag, it would hide all that follows.
        return False
    return tag in _UNSHOWN or "hidden" in attributes or _HIDING_STYLE.search(attributes.get("style") or "") is not None
