"""A version's identity: the content of the user's files and the settings that were used.

It decides both whether anything has changed since the latest version, and whether a new version repeats one that the
user went back from. Unlike a version's fingerprint, it outlasts a renamed file and an upgrade of llme.
"""

from collections.abc import Mapping, Sequence
from typing import Any

Identity = dict[str, Any]


def identity_of(languages: Sequence[Mapping[str, Any]]) -> Identity:
    """From each language's manifest, or the part of it that says what it is made from. The first comes first."""
    first, *further = languages
    dictionaries = first.get("dictionaries", [])
    sources = [source for language in languages for source in _sources(language)]
    tables = [_content(each) for each in (*first.get("links", []), *dictionaries)]
    identity = {
        "files": sorted(sources + tables),
        "further_languages": {language["language"]: _sources(language) for language in further},
        "dictionaries": sorted([_content(each), each["source"], each["target"]] for each in dictionaries),
        "parallel": sorted([sorted(own["texts"]), own["settings"]["max_texts"]] for own in further if "texts" in own),
        "settings": dict(first["settings"]),
    }
    # A manifest of format 2 may have a fit without saying which texts it had.
    if "texts" in first or "fit" not in first.get("text", {}):
        identity["texts"] = sorted(first.get("texts", []))
    return identity


def same_identity(first: Identity, second: Identity) -> bool:
    """A fact that only one of the two records makes no difference, since a later release may record more."""
    first_facts = _facts(first)
    second_facts = _facts(second)
    return all(first_facts[name] == second_facts[name] for name in first_facts.keys() & second_facts.keys())


def _facts(identity: Identity) -> dict[str, Any]:
    facts = {name: value for name, value in identity.items() if name != "settings"} | identity["settings"]
    if facts.get("tolerance") is None:  # stored folders may have this for the method's default
        facts.pop("tolerance", None)
    return facts


def _sources(language: Mapping[str, Any]) -> list[str]:
    return sorted(f"{_content(each)} x {each['weight']:g}" for each in language["sources"])


def _content(entry: Mapping[str, Any]) -> str:
    """What follows the dash in a fingerprint changes with the reader's version, so it is left out."""
    return entry["fingerprint"].partition("-")[0]
