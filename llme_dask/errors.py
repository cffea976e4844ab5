"""The kinds of failure, and the log that carries warnings. Any exception of another type is a bug.

Every error and every line of the log loses the credentials in its URLs here, so no caller has to remove them.
"""

import logging
import os
import re
import socket
import sys
import traceback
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
# A password may hold an unescaped / or ?, unless it could be read as a port.
_USER = re.compile(r"\b(\w+)://([^/?\s]*|[^/?\s:@[]*:(?!\d*[/?])\S*?)@")
# A URL may hold spaces, so its end is not certain. What follows a later ? is its query if it reads as NAME=VALUE. A web
# address may also end in a bare token, unless punctuation or a quotation shows that the message has moved on.
_QUERY_END = r"""\S*?(?=[:;,.'")\]]*(?:\s|$))"""
_NAMED_QUERY = re.compile(rf"(://[^?\n]*)\?[^\s=]*={_QUERY_END}")
_BARE_QUERY = re.compile(rf"""(?i)(https?://(?:(?![:;,.] | ['"`])[^?\n])*)\?[^\s'"]{_QUERY_END}""")
# In these schemes a bare name before @ is a container or a model, not a token.
_NAMES_BEFORE_AT = ("abfs", "abfss", "wasb", "wasbs", "hf")


def without_secrets(text: str) -> str:
    """A location or a message, with each URL's user, password and query left out. Show and store only this."""
    text = _USER.sub(_without_user, text)
    text = _BARE_QUERY.sub(r"\1", text)
    return _NAMED_QUERY.sub(r"\1", text)


def _without_user(start: re.Match[str]) -> str:
    scheme, user = start.groups()
    return start[0] if scheme in _NAMES_BEFORE_AT and ":" not in user else f"{scheme}://"


def _redact(record: logging.LogRecord) -> bool:
    """A traceback becomes part of the message, since a handler would format it with the libraries' own words."""
    message = record.getMessage()
    error = record.exc_info[1] if record.exc_info else None
    if error:
        message += "\n" + "".join(traceback.format_exception(error)).rstrip()
    record.msg = without_secrets(message)
    record.args = ()
    record.exc_info = None
    return True


log.addFilter(_redact)


class LlmeError(Exception):
    """A fault in the input or the set-up. The message names the cause, so no traceback is needed."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(without_secrets(each) if isinstance(each, str) else each for each in args))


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
