"""The options of `llme extend`."""

from typing import Literal

from pydantic import Field

from llme_dask.config.options import Options

MapperKind = Literal["auto", "network", "ridge", "local"]
FEWEST_SHARED = 100


class MapperSettings(Options):
    """Everything that shapes the predicted vectors."""

    mapper: MapperKind = Field("local", description="How to predict the new vectors; auto blends the other three.")
    hidden_units: int = Field(600, ge=1, le=10_000, description="The size of the hidden layer, for network and auto.")
    max_epochs: int = Field(40, ge=1, description="The most passes that the network makes over its training words.")
    neighbours: int = Field(50, ge=1, le=500, description="How many nearby shared words correct each new word.")
    max_shared: int = Field(100_000, ge=FEWEST_SHARED, description="The most shared words to learn from, per source.")
    spread: bool = Field(True, description="Spread new vectors out, so that they do not crowd neighbour lists.")
    seed: int = Field(0, ge=0, lt=2**31, description="The random seed. One seed gives one result.")
