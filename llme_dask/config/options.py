"""The base of every group of options."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from llme_dask.errors import LlmeError


class Options(BaseModel):
    """Fields become command-line flags, config keys, Python keywords and flow parameters, under one name."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Validate, with a message in place of a traceback. `None` means "not given"."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            faults = (
                f"{'.'.join(map(str, fault['loc'])) or 'options'}: "
                + ("there is no such option" if fault["type"] == "extra_forbidden" else fault["msg"])
                for fault in error.errors()
            )
            raise LlmeError("; ".join(faults)) from None

    @classmethod
    def taken_from(cls, values: dict[str, Any]) -> Self:
        """Remove this group's options from `values`, and validate them."""
        return cls.checked({name: values.pop(name) for name in cls.model_fields if name in values})
