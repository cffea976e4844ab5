"""gensim's `.kv` and `.model` files, which are pickles with their large arrays in files beside them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.rows import Notices, Rows, check_dim, optional, rows_per_block

PICKLE_WARNING = (
    "a pickle, and opening one can run code; if you trust it, set allow-pickle = true for this source in the config "
    "file, or give --allow-pickle to a command that reads it directly"
)


def read_gensim(file: Opened, source: Source, notices: Notices) -> Iterator[Rows]:
    load = optional("gensim.utils", "a gensim file").SaveLoad.load
    try:
        if source.path.endswith((".gz", ".bz2")) and Path(source.path).is_file():
            model = load(source.path)
        else:
            with file.on_disk() as path:
                model = load(str(path), mmap="r")
    except FileNotFoundError as error:
        missing = Path(error.filename).name
        raise LlmeError(f"gensim keeps its arrays in files beside the model on disk; {missing} is missing") from None
    except AttributeError as error:
        raise LlmeError(f"the pickle is not a gensim model or KeyedVectors ({error})") from None
    table = getattr(model, "wv", model)
    if not hasattr(table, "index_to_key"):
        raise LlmeError(f"the pickle holds a {type(model).__name__}, which has no word vectors")
    check_dim(table.vector_size)
    step = rows_per_block(table.vector_size)
    for start in range(0, len(table.index_to_key), step):
        # Slots that were reserved and never filled have no key.
        words = ["" if key is None else str(key) for key in table.index_to_key[start : start + step]]
        stop = start + len(words)
        yield Rows(words, np.array(table.vectors[start:stop]), range(start + 1, stop + 1))
