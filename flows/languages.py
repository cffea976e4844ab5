"""The languages of a served folder: which subfolders stand for one, and which language comes first."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from llme_dask.config.languages import LanguageSettings
from llme_dask.config.locations import absolute
from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.store import Folder, Output
from llme_dask.store.manifest import read_manifest

from .parameters import configured_sources, options_of

# Without such a list, folders called `bk` or `ft` would be taken for languages.
_ISO_639_1 = """
    aa ab ae af ak am an ar as av ay az ba be bg bi bm bn bo br bs ca ce ch co cr cs cu cv cy da de dv dz ee el en eo es
    et eu fa ff fi fj fo fr fy ga gd gl gn gu gv ha he hi ho hr ht hu hy hz ia id ie ig ii ik io is it iu ja jv ka kg ki
    kj kk kl km kn ko kr ks ku kv kw ky la lb lg li ln lo lt lu lv mg mh mi mk ml mn mr ms mt my na nb nd ne ng nl nn no
    nr nv ny oc oj om or os pa pi pl ps pt qu rm rn ro ru rw sa sc sd se sg si sk sl sm sn so sq sr ss st su sv sw ta te
    tg th ti tk tl tn to tr ts tt tw ty ug uk ur uz ve vi vo wa wo xh yi yo za zh zu
"""
_LANGUAGE_CODE = re.compile(rf"({'|'.join(_ISO_639_1.split())})([-_][a-z][a-z])?")


def named_languages(parameters: Mapping[str, Any]) -> list[str]:
    """The languages that the config's sources name, and then those of the translations, in their order."""
    languages = [source.language for source in configured_sources(parameters).values() if source.language]
    settings = LanguageSettings.taken_from(dict(options_of(parameters)))
    for table in [*settings.dictionary, *settings.parallel]:
        languages += [table.source, table.target]
    return languages


def is_language(folder_name: str, named: Collection[str]) -> bool:
    """Whether a subfolder's name is a code such as `de` or `pt-BR`, or one of the `named` languages."""
    code = folder_name.lower()
    return code in named or _LANGUAGE_CODE.fullmatch(code) is not None


def arrange_sources(paths: Iterable[str], parameters: Mapping[str, Any]) -> list[str | dict[str, Any]]:
    """Turn the paths that were found into a job's sources, with the languages that their subfolders give.

    A job's first source gives its first language. So the config's sources come first, in its order, and file names
    order only the rest.
    """
    configured = configured_sources(parameters)
    paths = list(paths)
    ordered = [path for path in configured if path in paths] + [path for path in paths if path not in configured]
    by_subfolder = _subfolder_languages(ordered, parameters)
    if not by_subfolder:
        return list(ordered)

    sources = [configured.get(path) or Source(path=path) for path in ordered]
    languages = {source.path: source.language or by_subfolder.get(source.path) for source in sources}
    for path, language in languages.items():
        if language is None:
            raise LlmeError(
                f"{path} has no language, while other sources have theirs from a subfolder. Move it into the "
                "subfolder of its language, such as en/ or de/, or give it a `language` in the config file"
            )
    first = _first_language(set(languages.values()), parameters)
    sources.sort(key=lambda source: languages[source.path] != first)

    entries: list[str | dict[str, Any]] = []
    language_of_name: dict[str, str | None] = {}
    for source in sources:
        language = languages[source.path]
        entry = {"path": source.path, "language": language}
        if language_of_name.setdefault(source.name, language) != language:
            entry["name"] = f"{source.name}-{language}"  # de/news.vec beside en/news.vec
        entries.append(entry)
    return entries


def _subfolder_languages(paths: Iterable[str], parameters: Mapping[str, Any]) -> dict[str, str]:
    """The language of each path that lies directly in a language's subfolder."""
    if not parameters.get("sources"):
        return {}
    folder = absolute(parameters["sources"]).rstrip("/")
    named = named_languages(parameters)
    languages = {}
    for path in paths:
        parent = path.rpartition("/")[0]
        grandparent, _, subfolder = parent.rpartition("/")
        if grandparent == folder and is_language(subfolder, named):
            languages[path] = subfolder.lower()
    return languages


def _first_language(present: set[str | None], parameters: Mapping[str, Any]) -> str | None:
    if len(present) == 1:
        return next(iter(present))
    for language in [*named_languages(parameters), _published_language(parameters), "en"]:
        if language in present:
            return language
    one, other, *_ = sorted(map(str, present))
    raise LlmeError(
        f"the sources are in {one} and {other}, and nothing says which language comes first. "
        f"Give a dictionary that names it first, as in --dictionary {one} {other} FILE"
    )


def _published_language(parameters: Mapping[str, Any]) -> str | None:
    out = options_of(parameters).get("out")
    latest = Output(Folder(absolute(out))).latest() if out else None
    with suppress(LlmeError):  # The next run rebuilds a damaged version.
        return read_manifest(latest).get("language") if latest else None
    return None
