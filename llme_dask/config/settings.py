"""The options that shape the merged vectors."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from llme_dask.config.knowledge import LinkSettings
from llme_dask.config.languages import LanguageSettings
from llme_dask.config.methods import MethodName
from llme_dask.config.options import Options
from llme_dask.config.texts import TextSettings

MAX_NEIGHBOURS = 5000
# The solver's error bound is far above the true error for the anchored problem, and near it for the paper's.
ANCHORED_TOLERANCE = 0.25
LLE_TOLERANCE = 0.02
# Many neighbours give lle its best scores, but they are affordable only among a few thousand landmarks.
_LLE_ON_LANDMARKS = {"neighbours": 1200, "weight_solver": "adagrad", "tolerance": LLE_TOLERANCE}
_LLE_ON_ALL_WORDS = {"neighbours": 100, "tolerance": LLE_TOLERANCE}
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "method": "lle",
        "weight_solver": "adagrad",
        "neighbours": 1200,
        "centre": False,
        "rescale_rows": False,
        "landmarks": "all",
    }
}
Landmarks = Annotated[int, Field(ge=2)] | Literal["all"]


class SearchSettings(Options):
    """How neighbours are found."""

    neighbours: int = Field(50, ge=1, le=MAX_NEIGHBOURS, description="Neighbours per word and source; lle takes 1200.")
    search: Literal["refined", "annoy", "exact"] = Field("refined", description="How to search for neighbours.")
    recall: float = Field(0.9, gt=0, le=1, description="The share of the true neighbours that the search must find.")
    centre: bool = Field(True, description="Subtract each source's mean vector first.")
    seed: int = Field(0, ge=0, lt=2**31, description="The random seed. One seed gives one result.")


class Settings(LanguageSettings, TextSettings, LinkSettings, SearchSettings):
    """Everything that shapes the merged vectors."""

    dim: int = Field(300, ge=1, description="Dimensions of the result; the default falls to what the sources can give.")
    method: MethodName = Field("anchored", description="How to merge: the default, the paper's lle, or a baseline.")
    weight_solver: Literal["exact", "adagrad"] = Field(
        "exact", description="How to find the weights; lle takes adagrad."
    )
    rescale_rows: bool = Field(True, description="For lle: scale each row of W' to sum to one, as the paper does not.")
    landmarks: Landmarks = Field(4000, description="For lle: solve for this many of the commonest words, or for all.")
    tolerance: float = Field(
        ANCHORED_TOLERANCE,
        gt=0,
        description=f"The error bound at which the eigensolver stops; lle takes {LLE_TOLERANCE}.",
    )
    max_rounds: int = Field(30, ge=1, description="The most rounds that the eigensolver takes.")
    svd_power: float = Field(0.0, ge=0, le=2, description="For svd: scale columns by this power of singular values.")
    preset: Literal["paper"] | None = Field(None, description="paper: lle, with all the settings of the paper.")

    @property
    def dim_is_given(self) -> bool:
        return "dim" in self.model_fields_set

    @model_validator(mode="before")
    @classmethod
    def _apply_preset_and_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = PRESETS.get(str(values.get("preset")), {}) | values
        if values.get("method") != "lle":
            return values
        return (_LLE_ON_ALL_WORDS if values.get("landmarks") == "all" else _LLE_ON_LANDMARKS) | values
