"""Several languages: each is merged apart, and each further one is then tied into the space of the first."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from llme_dask.config.job import Job
from llme_dask.config.knowledge import LinkSettings
from llme_dask.config.settings import Settings
from llme_dask.config.source import Source
from llme_dask.config.texts import TextSettings
from llme_dask.engine.context import JobContext
from llme_dask.engine.costs import Sizes
from llme_dask.errors import LlmeError
from llme_dask.merge.inputs import Inputs
from llme_dask.merge.merging import Merged
from llme_dask.merge.planning import hold_to_memory
from llme_dask.stages.languages.pairs import Bridge, Space
from llme_dask.stages.languages.tie import FEWEST_PAIRS, tie
from llme_dask.store import Folder, Output
from llme_dask.store.manifest import TieFacts, read_manifest

_FIRST_ONLY = {"dim", "dictionary", *TextSettings.model_fields, *LinkSettings.model_fields}
# Words that are spelt alike are mostly names and numbers, which are easier than others, so they must score higher.
_LEAST_PRECISION = 0.1
_LEAST_SPELT_ALIKE = 0.3


class Language(NamedTuple):
    """One language's merge. A further language has its `tie`, and its vectors are in the space of the first."""

    code: str | None
    context: JobContext
    inputs: Inputs
    merged: Merged
    tie: TieFacts | None = None

    @property
    def space(self) -> Space:
        return Space(str(self.code), self.merged.union, self.merged.vectors)


def language_jobs(job: Job, align: bool | None) -> dict[str | None, Job]:
    """The job that merges each language, the first language's first. The first source gives the default."""
    default = job.sources[0].language
    if not default and (named := next((source for source in job.sources if source.language), None)):
        raise LlmeError(
            f"{named.name} has the language {named.language}, but the first source has none; "
            f"give it one, as in `-s {job.sources[0].name} language=en`"
        )
    sources: dict[str | None, list[Source]] = {}
    for source in job.sources:
        sources.setdefault(source.language or default, []).append(source)
    for dictionary in job.settings.dictionary:
        if absent := [code for code in (dictionary.source, dictionary.target) if code not in sources]:
            raise LlmeError(
                f"the dictionary {dictionary.path} is for the language {absent[0]}, which no source has; "
                f"give one that language, as in `-s NAME language={absent[0]}`"
            )
    first = _published_first(job, sources) if len(sources) > 1 and align is not False else default
    jobs = {first: replace(job, sources=tuple(sources.pop(first)))}
    for code, own in sources.items():
        jobs[code] = replace(job, sources=tuple(own), settings=_further(job.settings, len(own)))
    return jobs


def _published_first(job: Job, sources: dict[str | None, list[Source]]) -> str | None:
    """A folder keeps its first language while it has it, since the space and every reader's default are that one's."""
    latest = Output(Folder(job.out)).latest()
    candidates = []
    with suppress(LlmeError):  # a damaged version is dealt with later
        if latest:
            manifest = read_manifest(latest)
            names = {entry["name"] for entry in manifest["sources"]}
            candidates = [manifest.get("language"), *(c for c in sources if names & {s.name for s in sources[c]})]
    return next(code for code in [*candidates, *sources] if code in sources)


def _further(settings: Settings, sources: int) -> Settings:
    """A further language's settings. One source has nothing to be merged with, so its rows are taken as they are."""
    own = settings.model_dump(exclude_unset=True, exclude=_FIRST_ONLY)
    return Settings.checked({"method": "conc", "seed": settings.seed} if sources == 1 else own)


def tie_languages(first: Language, further: Sequence[Language]) -> list[Language]:
    """Tie each further language to those that are tied already and that a dictionary leads to, or else to the first."""
    tied = {first.code: first}
    waiting = list(further)
    job = first.context.job

    def bridges(code: str | None) -> Iterator[Bridge]:
        encoding = job.settings.encoding_of_links(job.sources)
        for each, fingerprint in first.inputs.dictionaries:
            other = {each.source: each.target, each.target: each.source}.get(str(code))
            if other in tied:
                yield Bridge(tied[other].space, each.path, encoding, fingerprint, other == each.source)

    while waiting:
        new = waiting.pop(next((place for place, each in enumerate(waiting) if any(bridges(each.code))), 0))
        # Its table quotes the first language's words, and only their rarity tells those from words that both share.
        # A map that is fitted to them passes the held-out check, and yet takes each word to its own quotation.
        if not any(bridges(new.code)) and not new.space.is_ranked:
            raise LlmeError(
                f"{new.code} could not be tied to {first.code}: none of its sources lists common words first, so words "
                f"that are spelt alike cannot stand in for a dictionary; give --dictionary {first.code} {new.code} FILE"
            )
        sizes = Sizes((), (new.merged.vectors.dim,), new.merged.union.count, ())
        hold_to_memory(new.context, [tie], sizes, dim=first.merged.vectors.dim)
        vectors, facts = new.context.run_stage(tie, new.space, first.space, list(bridges(new.code)), job.settings.seed)
        _require_tied(str(new.code), facts)
        tied[new.code] = new._replace(merged=new.merged._replace(vectors=vectors), tie=facts)
    return [tied[each.code] for each in further]


def _require_tied(code: str, facts: TieFacts) -> None:
    pairs = facts["pairs"]
    listed = facts["listed"]
    others = " and ".join(facts["tied_to"])
    if facts["precision"] >= (_LEAST_SPELT_ALIKE if listed is None else _LEAST_PRECISION):
        return
    found = (
        f"{pairs:,} words are spelt alike" if listed is None else f"{pairs:,} of the {listed:,} listed pairs are used"
    )
    if pairs < FEWEST_PAIRS:
        cause = f"only {found}, and at least {FEWEST_PAIRS} are needed"
    else:
        cause = f"{found}, but only {facts['precision']:.0%} of {facts['held_out']:,} held-out words come out right"
    advice = (
        f"give some thousand words and their translations, as --dictionary {others} {code} FILE"
        if listed is None
        else "check that the dictionary's columns are in the order of its languages, or give a larger one"
    )
    raise LlmeError(f"{code} could not be tied to {others}: {cause}; {advice}")
