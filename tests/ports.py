"""Ports for the servers that tests start."""

import os
import random
import socket

# Below the range that systems hand out for port 0, where another process may take a port before its server does.
_ALL = range(20000, 32768)
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OURS = _ALL[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
_unused = iter(random.SystemRandom().sample(_OURS, len(_OURS)))


def free_port():
    """A port that nothing listens on, and that no other test of this run is given."""
    while True:
        try:
            with socket.create_server(("127.0.0.1", next(_unused))) as listener:
                return listener.getsockname()[1]
        except OSError:
            continue


def is_listening(port):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
