"""The kinds of failure, and the log that carries warnings. Any exception of another type is a bug."""

import logging
import os
import socket
import sys
from collections.abc import Iterator

log = logging.getLogger("llme")

# The clients' own types for a connection that failed, by module. A module that is not loaded has raised nothing.
_CONNECTION_ERRORS = {
    "aiohttp": ("ClientConnectionError", "ClientPayloadError"),
    "botocore.exceptions": ("ConnectionError", "HTTPClientError", "IncompleteReadError"),
    "httpx": ("NetworkError", "RemoteProtocolError", "TimeoutException"),
    "httpx2": ("NetworkError", "RemoteProtocolError", "TimeoutException"),
    "requests.exceptions": ("ChunkedEncodingError", "ConnectionError", "Timeout"),
}
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class LlmeError(Exception):
    """A fault in the input or the set-up. The message names the cause, so no traceback is needed."""


class TransientError(LlmeError):
    """A passing fault, such as a lost connection. The same job may succeed if it is tried again."""


def is_transient(error: BaseException) -> bool:
    """Whether `error`, or an exception that it was raised from, is a passing fault."""
    return is_network_fault(error) or any(isinstance(cause, TransientError) for cause in _causes(error))


def is_network_fault(error: BaseException) -> bool:
    """Whether `error` comes from a failed connection, or from a server that answered "not now"."""
    kinds: list[type] = [ConnectionError, TimeoutError, socket.gaierror]
    for module, names in _CONNECTION_ERRORS.items():
        kinds += [getattr(sys.modules.get(module), name, ConnectionError) for name in names]
    return any(isinstance(cause, tuple(kinds)) or _status(cause) in _PASSING_STATUSES for cause in _causes(error))


def is_debugging() -> bool:
    """Whether `LLME_DEBUG` asks for the traceback of every error."""
    return os.environ.get("LLME_DEBUG", "") not in ("", "0")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _status(error: BaseException) -> object:
    """The HTTP status, where botocore, httpx, requests, aiohttp and urllib keep it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None)
