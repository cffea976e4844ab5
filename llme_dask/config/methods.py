"""The table of methods: each one's name, and where its function is.

Methods are imported only when a job runs, so that `llme --help` and the reader never pay for Dask.
"""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

METHODS = {
    "anchored": "llme_dask.methods.anchored:anchored",
    "lle": "llme_dask.methods.lle:lle",
    "conc": "llme_dask.methods.baselines:conc",
    "svd": "llme_dask.methods.baselines:svd",
    "avg": "llme_dask.methods.baselines:avg",
    "gcca": "llme_dask.methods.baselines:gcca",
    "1ton": "llme_dask.methods.baselines:one_to_n",
    "1ton+": "llme_dask.methods.baselines:one_to_n_plus",
}


def _known(name: str) -> str:
    if name not in METHODS:
        raise ValueError(f"there is no method {name}; choose from {', '.join(METHODS)}")
    return name


_CHOICES: dict[str, Any] = {"enum": list(METHODS)}
MethodName = Annotated[str, AfterValidator(_known), Field(json_schema_extra=_CHOICES)]
