"""The options that fit the text model to an encoder."""

from pydantic import Field

from llme_dask.config.knowledge import EncoderSettings, Locations
from llme_dask.config.source import Encoding


class TextSettings(EncoderSettings):
    """Which texts the first encoder teaches the text model with."""

    texts: Locations = Field([], description="Fit the text model to --encoder on these texts, or a WordNet folder.")
    texts_column: str | None = Field(None, description="The column of the --texts tables that holds the texts.")
    texts_encoding: Encoding = Field("utf-8", description="The text encoding of --texts and --parallel.")
    max_texts: int = Field(500_000, ge=100, le=2_000_000, description="The most --texts, or --parallel pairs, to use.")
