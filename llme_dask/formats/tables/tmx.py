"""Reads a translation memory in TMX, the XML format in which translation tools exchange texts and translations."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from llme_dask.errors import LlmeError
from llme_dask.formats.containers.opening import open_file
from llme_dask.formats.containers.transport import errors_prefixed_by

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original document's markup, and no text


def read_units(location: str) -> Iterator[dict[str, str]]:
    """Stream each translation unit, as its text in each of its languages. The file names its own encoding."""
    with errors_prefixed_by(location), open_file(location) as file:
        open_elements: list[Element] = []
        try:
            for event, element in ElementTree.iterparse(file.stream, ("start", "end")):
                if event == "start":
                    open_elements.append(element)
                    continue
                open_elements.pop()
                if _name(element) == "tu" and open_elements:
                    yield _texts_by_language(element)
                    open_elements[-1].clear()  # or the whole file would pile up in memory
        except (ElementTree.ParseError, LookupError, ValueError, RecursionError) as error:
            raise LlmeError(f"it cannot be read as TMX ({error}); export it again, in UTF-8") from None


def _texts_by_language(unit: Element) -> dict[str, str]:
    texts = {}
    for variant in unit.iterfind("{*}tuv"):
        language = variant.get(_XML_LANG) or variant.get("lang")  # the second is that of TMX 1.1
        segment = variant.find("{*}seg")
        if language and segment is not None:
            texts[language] = _text_of(segment)
    return texts


def _text_of(element: Element) -> str:
    pieces = [element.text or ""]
    for child in element:
        pieces.append(" " if _name(child) in _FORMATTING else _text_of(child))
        pieces.append(child.tail or "")
    return "".join(pieces)


def _name(element: Element) -> str:
    """Without any namespace."""
    return element.tag.rpartition("}")[2]
