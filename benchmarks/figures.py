"""Measures the docs' figures on this machine, and writes their tables into the docs.

usage: python benchmarks/figures.py [PART...] --sources DIR --benchmarks DIR

A part is the text between `<!-- figures: PART -->` and `<!-- end -->`. Without PART, all are measured, which takes
hours. Run nothing else meanwhile. For capped-large and replay-large, first let synthetic.py write `large` beside the
other sizes of sources.
"""

import argparse
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from dask.system import CPU_COUNT

ROOT = Path(__file__).parents[1]
_MERGE = "llme run {full} --out {out}-merged"
# Each part's commands. The last one prints the table.
PARTS = {
    "methods": [
        "quality.py methods {sources}/full --benchmarks {benchmarks} --out {out} --plot docs/images/scores.png"
    ],
    "paper": ["quality.py paper {sources}/medium --benchmarks {benchmarks} --out {out}"],
    "domain": ["robustness.py {sources}/medium/glove840.txt {sources}/medium/word2vec.bin --out {out}"],
    "overlap": ["overlap.py {sources}/medium/glove840.txt {sources}/medium/word2vec.bin --benchmarks {benchmarks}"],
    "knowledge": ["knowledge.py {sources}/medium --benchmarks {benchmarks} --out {out}"],
    "mappers": [
        "missing_words.py mappers {benchmarks}/simlex_pairs.txt {sources}/full/glove840.txt {sources}/full/word2vec.bin"
    ],
    "several-sources": [
        "missing_words.py sources {benchmarks}/simlex_pairs.txt {sources}/medium/word2vec.bin"
        " {sources}/medium/glove840.txt {sources}/medium/explosion.vec {sources}/medium/glove50.txt.gz"
        " --max-shared 12500 --max-epochs 15"
    ],
    "runs": [
        "llme convert hf://distilbert/distilgpt2 {out}-arrival.parquet --first 5000",
        "pipeline.py {full} --out {out} --arrival {out}-arrival.parquet",
    ],
    "updates": ["updates.py {full} --out {out}"],
    "capped": ["cluster.py capped {sources}/full --limit 1GiB --out {out}"],
    "capped-large": ["cluster.py capped {sources}/large --out {out} --options= '--options=--method lle'"],
    "replay": ["cluster.py replay {sources}/full --out {out}"],
    "replay-large": ["cluster.py replay {sources}/large --out {out}"],
    "hosts": ["hosts.py {medium} --workers 1 3"],  # as root
    "reading": [_MERGE, "reader.py {out}-merged {benchmarks}/texts/banking77-train.csv"],
    "texts": [
        _MERGE + " --encoder Xenova/all-MiniLM-L6-v2",
        "texts.py {out}-merged {sources}/full/explosion.vec {benchmarks}/texts {out}"
        " --framenet {benchmarks}/framenet_v17",
    ],
    "stored-index": ["stored_index.py {sources}/small {benchmarks}/texts {out}"],
    "languages": [
        "languages.py --english {sources}/full --languages {sources}/languages --benchmarks {benchmarks} --work {out}"
    ],
    "parallel": [
        "parallel.py --english {sources}/full --german {sources}/languages/german.parquet --benchmarks {benchmarks}"
        " --work {out}"
    ],
}


def machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{CPU_COUNT} cores of {named[1] if named else platform.machine()}"


def measure(part, options):
    with tempfile.TemporaryDirectory(dir=options.scratch) as scratch:
        folders = {"sources": options.sources, "benchmarks": options.benchmarks, "out": Path(scratch, part)}
        values = {name: shlex.quote(str(path.absolute())) for name, path in folders.items()}
        for size in ("small", "medium", "full"):
            values[size] = shlex.join(sorted(str(path.absolute()) for path in (options.sources / size).glob("*")))
        for command in PARTS[part]:
            program, *arguments = shlex.split(command.format(**values))
            start = (
                [Path(sys.executable).with_name(program)]
                if program == "llme"
                else [sys.executable, f"benchmarks/{program}"]
            )
            table = subprocess.run([*start, *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    return table


def write(part, table, docs=ROOT / "docs"):
    """Replace the part's text in the one page that has it."""
    marked = re.compile(rf"(<!-- figures: {re.escape(part)} -->\n).*?(<!-- end -->)", re.DOTALL)
    (page,) = (path for path in docs.glob("*.md") if marked.search(path.read_text("utf-8")))
    text = f"{table.strip()}\n\nMeasured by `make figures PARTS={part}`, on {machine()}.\n"
    page.write_text(marked.sub(lambda match: match[1] + text + match[2], page.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--sources", type=Path, required=True, help="The folder that sources.py wrote.")
    parser.add_argument("--benchmarks", type=Path, required=True, help="The evaluation sets, with texts/ among them.")
    parser.add_argument("--scratch", help="Where to merge; the system's temporary folder by default.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}; choose from {', '.join(PARTS)}")
    for part in options.parts or PARTS:
        write(part, measure(part, options))


if __name__ == "__main__":
    main()
