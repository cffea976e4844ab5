"""Notes which settings a job reads, so that a version depends on those alone."""

from typing import Any, cast

from llme_dask.config.settings import Settings


class _Noting:
    def __init__(self, settings: Settings, used: dict[str, Any]) -> None:
        self._settings = settings
        self._used = used

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._settings, name)
        if name in Settings.model_fields:
            self._used[name] = value
        return value


def noting_use(settings: Settings, used: dict[str, Any]) -> Settings:
    """The same settings, but each one that is read is also put into `used`."""
    return cast(Settings, _Noting(settings, used))
