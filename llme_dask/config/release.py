"""The options that say how a new version follows the one before."""

from pydantic import Field

from llme_dask.config.options import Options


class Release(Options):
    """How a new version relates to the one before."""

    align: bool | None = Field(
        None,
        description="A version is rotated onto the latest. --align also keeps its row numbers and retired words, "
        "and --no-align does neither.",
    )
    fresh: bool = Field(False, description="Merge in full, even if so few words changed that an update would do.")
    gate_benchmarks: str | None = Field(None, description="Score the new version on this folder before publishing.")
    gate_margin: float = Field(0.5, ge=0, description="The drop in score past which a version is held back.")
