"""Refuses a language's map that cannot be shown to translate."""

from scipy.special import betaincinv

from llme_dask.errors import LlmeError
from llme_dask.stages.languages.pairs import FEWEST_PAIRS, Space
from llme_dask.store.manifest import MapFacts

_LEAST_PRECISION = 0.1
# Words that are spelt alike are mostly names and numbers, which are easier than others, so they must score higher.
_LEAST_PRECISION_SPELT_ALIKE = 0.3
_TAIL = 0.025  # of a 95% interval


def assured_precision(facts: MapFacts) -> float:
    """The lower end of the held-out precision's 95% interval (Clopper and Pearson), which is low for few words."""
    right = round(facts["precision"] * facts["held_out"])
    if right == 0:
        return 0.0
    return float(betaincinv(right, facts["held_out"] - right + 1, _TAIL))


def require_ranks(new: Space, first: Space) -> None:
    """Without a dictionary, the new language must list its common words first.

    Its table quotes the first language's words, and only their rarity tells those from words that both share. A map
    that is fitted to quotations passes the held-out check, and yet takes each word to its own quotation.
    """
    if not new.is_ranked:
        raise LlmeError(
            f"{new.language} could not be mapped onto {first.language}: none of its sources lists common words first, "
            "so words that are spelt alike cannot stand in for a dictionary; "
            f"give --dictionary {first.language} {new.language} FILE"
        )


def require_good_map(language: str, facts: MapFacts) -> None:
    others = " and ".join(facts["tied_to"])
    if facts["listed"] is None:
        least = _LEAST_PRECISION_SPELT_ALIKE
        found = f"{facts['pairs']:,} words are spelt alike"
        advice = f"give a few thousand words and their translations, as --dictionary {others} {language} FILE"
    else:
        least = _LEAST_PRECISION
        found = f"{facts['pairs']:,} of the {facts['listed']:,} listed pairs are used"
        advice = "give a dictionary of a few thousand common words, and check that it is for these two languages"
    if facts["pairs"] < FEWEST_PAIRS:
        cause = f"only {found}, and at least {FEWEST_PAIRS} are needed"
    elif assured_precision(facts) < least:
        right = round(facts["precision"] * facts["held_out"])
        cause = (
            f"{found}, but only {right:,} of {facts['held_out']:,} held-out words are translated rightly, "
            f"which is too few to be sure of a precision of {least:.0%}"
        )
    else:
        return
    raise LlmeError(f"{language} could not be mapped onto {others}: {cause}; {advice}")
