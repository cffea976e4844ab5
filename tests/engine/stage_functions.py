"""Made-up tasks, in a module that is quick for a worker to import."""

import threading
import time
import uuid

import numpy as np

from llme_dask.errors import LlmeError


def save(part, number):
    part.save(part.name, np.arange(number))


def divide(part, number):
    return {"quotient": 1 / number}


def refuse(part, number):
    raise LlmeError("the file is empty; run again") from ValueError(threading.Lock())


def reset_once(part, number, marker):
    if not marker.exists():
        marker.touch()
        raise LlmeError("cannot read the source") from ConnectionResetError()
    return {"ok": True}


def count_running(part, number, folder):
    (own := folder / uuid.uuid4().hex).touch()
    time.sleep(0.05)
    running = len(list(folder.iterdir()))
    own.unlink()
    return {"running": running}


def note_start(part, number, log):
    with log.open("a") as file:
        file.write(f"{part.name} ")


def appears(path):
    deadline = time.monotonic() + 120
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return path.exists()


def meet(part, number, folder):
    """Tasks 0 and 1 each wait for the other."""
    (folder / str(number)).touch()
    return {"met": appears(folder / str(1 - number))}


def wait_for(part, number, folder):
    """Leave a file named for this task, and wait for one named `go`."""
    (folder / str(number)).touch()
    (folder / "0").touch()
    appears(folder / "go")
