"""Times `llme convert` against gensim on one text file, and compares its memory on a tenth of the file.

python benchmarks/convert.py SOURCES/full/glove840.txt
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# gensim's imports are left out of its time; ours, and writing the output, are counted.
GENSIM = """
import sys, time
from gensim.models import KeyedVectors
start = time.perf_counter()
KeyedVectors.load_word2vec_format(sys.argv[1], no_header=sys.argv[2] == "False")
print(time.perf_counter() - start)
"""


def measure(*command: str | Path) -> tuple[float, float, str]:
    """Wall seconds, peak MiB and standard output."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="an uncompressed text file of vectors")
    source = parser.parse_args().file
    llme = Path(sys.executable).with_name("llme")
    with tempfile.TemporaryDirectory() as scratch, source.open("rb") as file:
        has_header = len(file.readline().split()) == 2
        rows = sum(1 for _ in file) + (not has_header)  # This also brings the file into the page cache.
        file.seek(0)
        with (tenth := Path(scratch, "tenth.txt")).open("wb") as part:
            part.writelines(itertools.islice(file, has_header, rows // 10))
        _, tenth_peak, _ = measure(llme, "convert", tenth, Path(scratch, "tenth.parquet"))
        seconds, peak, _ = measure(llme, "convert", source, Path(scratch, "all.parquet"))
    _, gensim_peak, output = measure(sys.executable, "-c", GENSIM, source, str(has_header))
    print(f"{source.name}: {rows:,} rows, {source.stat().st_size / 1e6:,.0f} MB")
    print(f"llme convert  {seconds:6.1f} s  {peak:5.0f} MiB  ({tenth_peak:.0f} MiB on a tenth of the rows)")
    print(f"gensim        {float(output):6.1f} s  {gensim_peak:5.0f} MiB")
    print(f"ratio         {float(output) / seconds:6.1f}")


if __name__ == "__main__":
    main()
