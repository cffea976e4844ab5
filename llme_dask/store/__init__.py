"""The only code that knows paths, fingerprints and atomic writes."""

from llme_dask.store.folder import Folder
from llme_dask.store.manifest import FORMAT_VERSION
from llme_dask.store.output import Output
from llme_dask.store.work import Part, RowParts, Work, key_of

__all__ = ["FORMAT_VERSION", "Folder", "Output", "Part", "RowParts", "Work", "key_of"]
