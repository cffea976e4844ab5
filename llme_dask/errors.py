"""The one error that users are meant to see, and the log that carries warnings."""

import logging

log = logging.getLogger("llme")


class LlmeError(Exception):
    """A fault in the input or the set-up. The message names the cause, so no traceback is needed."""
