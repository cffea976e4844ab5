"""The script `connect`, which runs any command against the Prefect server of an `llme serve`."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from llme_dask.store.files import write_private

# All that decides which server a Prefect client talks to, and what it sends there.
_CLIENT_VARIABLES = (
    "PREFECT_API_URL",
    "PREFECT_API_AUTH_STRING",
    "PREFECT_API_KEY",
    "PREFECT_API_SSL_CERT_FILE",
    "PREFECT_API_TLS_INSECURE_SKIP_VERIFY",
    "PREFECT_CLIENT_CUSTOM_HEADERS",
    "PREFECT_HOME",
    "PREFECT_PROFILE",
    "PREFECT_PROFILES_PATH",
    "DO_NOT_TRACK",
    "no_proxy",
)


def write_connect_script(path: Path, environment: Mapping[str, str]) -> None:
    """Write a private script that runs its arguments with the Prefect settings of `environment`.

    It replaces the terminal's own settings, so a password only ever goes to the address that it belongs to.
    """
    lines = ["#!/bin/sh", "# Runs a command against the Prefect server of `llme serve`."]
    for name in _CLIENT_VARIABLES:
        if name in environment:
            lines.append(f"export {name}={shlex.quote(environment[name])}")
        else:
            lines.append(f"unset {name}")
    programs = Path(sys.executable).parent  # Tools such as pipx put only `llme` on the PATH, and not `prefect`.
    lines.append(f'export PATH={shlex.quote(str(programs))}:"$PATH"')
    lines.append('exec "$@"')
    write_private(path, "\n".join(lines) + "\n")
    path.chmod(0o700)
