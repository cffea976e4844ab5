"""Tells a file's format from its first bytes, since names such as `.bin` say little."""

import re

from llme_dask.config.source import Source
from llme_dask.errors import LlmeError
from llme_dask.formats.containers.opening import Opened
from llme_dask.formats.readers.fasttext import SIGNATURE as FASTTEXT_SIGNATURE
from llme_dask.formats.readers.pickles import PICKLE_WARNING
from llme_dask.formats.readers.word2vec import COUNT_LINE

_SIGNATURES = {
    "parquet": rb"PAR1[\x00-\x08\x10-\x1f]",
    "npy": rb"\x93NUMPY",
    "fasttext": FASTTEXT_SIGNATURE,
    "safetensors": rb'(?s).{4}\0{4}\{\s*["}]',
    "gensim": rb"\x80[\x02-\x05]",
}
# <html> with numbers after it is a word.
_HTML = (
    rb"(?is)(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)?"
    rb"<(!doctype\s+html|html(>(?![ \t,;]+[-+.\d])|\s+[a-z]))"
)
_NOT_VECTORS = {
    rb"\Z": "the file is empty",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the vectors; fetch them with `git lfs pull`",
    _HTML: "this is an HTML page, not vectors; the download probably needs a sign-in or a direct link",
    rb"(?s)PK\x03\x04.*(xl/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0": "this is a workbook; save it as CSV (UTF-8)",
    rb"(?s)PK\x03\x04.*data\.pkl": "this is a PyTorch pickle; give the folder of a model with safetensors weights",
    rb"(?s).{257}ustar(  )?\0": "this is a tar archive, so its name must end in .tar, .tar.gz or .tgz",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_DIGITS = rb"[-+]?[\d.]++(?:[eE][-+]?\d+)?"


def detect_format(file: Opened, source: Source) -> str:
    for signature, fault in _NOT_VECTORS.items():
        if re.match(signature, file.head):
            raise LlmeError(fault)
    found = next((name for name, signature in _SIGNATURES.items() if re.match(signature, file.head)), None)
    if file.head.startswith(b"PK\x03\x04") and b".npy" in file.head[:300]:
        found = "npz"
    if source.format and found and found != source.format:
        raise LlmeError(f"the format is given as {source.format}, but the file is {found}")
    chosen = source.format or found or ("word2vec-binary" if _is_word2vec_binary(file) else "text")
    if chosen == "gensim" and not source.allow_pickle:
        raise LlmeError(f"this is {PICKLE_WARNING}")
    return chosen


def _is_word2vec_binary(file: Opened) -> bool:
    """Text and binary files share the count line. They differ in whether the next lines end in digits."""
    header = COUNT_LINE.match(file.head)
    if not header:
        return False
    body = file.head[header.end() :]
    dim = int(header[2])
    lines = [line.strip(b' \t,;"]') for line in body.splitlines() if line.strip()][:5]
    tails = [re.split(rb'[ \t,;"]+', line)[1:][-min(dim, 3) :] for line in lines]
    textual = [len(tail) == min(dim, 3) and all(re.fullmatch(_DIGITS, n) for n in tail) for tail in tails]
    if file.suffix == ".bin":
        # A very short binary vector can look like digits by chance.
        return not (any(textual) if dim >= 3 else all(textual))
    return not any(textual) and bool(_CONTROL.search(body))
