"""The kinds of failure, and the log that carries warnings. Any exception of another type is a bug."""

import logging

log = logging.getLogger("llme")


class LlmeError(Exception):
    """A fault in the input or the set-up. The message names the cause, so no traceback is needed."""


class TransientError(LlmeError):
    """A passing fault, such as a lost connection. The same job may succeed if it is tried again."""
