"""A merge on hosts that share no disk, and the bytes that each worker fetches.

    sudo python benchmarks/hosts.py SOURCE... --workers 1 2 3 --kill

An S3 server, a scheduler, the client and each worker get a network namespace and a scratch folder of their own. The
namespaces are joined to each other and to nothing else. It needs Linux, root, iproute2 and SeaweedFS's `weed`.
The table goes to standard output. Its ratios are to the first run.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import numpy as np

import llme_dask

LLME = Path(sys.executable).with_name("llme")
STORE = 1
SCHEDULER = 2
CLIENT = 3
FIRST_WORKER = 10
MIB = 2**20
UPLOAD = """
import os, s3fs, socket, sys, time
while socket.socket().connect_ex((sys.argv[1], 8333)):
    time.sleep(0.2)
store = s3fs.S3FileSystem()
store.mkdir("llme")
for path in sys.argv[2:]:
    store.put(path, f"llme/sources/{os.path.basename(path)}", recursive=os.path.isdir(path))
"""
DOWNLOAD = """
import s3fs, sys
store = s3fs.S3FileSystem()
store.get(f"{sys.argv[1]}/versions/{store.cat(sys.argv[1] + '/LATEST').decode().strip()}", sys.argv[2], recursive=True)
store.rm(sys.argv[1], recursive=True)
"""
WAIT = "import sys, distributed; distributed.Client(sys.argv[1], timeout=300).wait_for_workers(int(sys.argv[2]), 300)"


note = partial(print, file=sys.stderr)


def address(host):
    return f"10.77.0.{host}"


class Network(ExitStack):
    """Numbered hosts on one bridge. Each sees its own disk at `folder`, and not the others'."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self._hosts = set()
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DASK_", "FSSPEC_"))}
        self._env = {name: value for name, value in kept.items() if not name.lower().endswith("_proxy")} | {
            "AWS_ENDPOINT_URL": f"http://{address(STORE)}:8333",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1",
            "TMPDIR": str(folder),
        }

    def _namespace(self, host):
        return f"llme-{os.getpid()}-{host}"

    def ip(self, host, words):
        command = ["ip", "-n", self._namespace(host), *words.split()]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    def _add(self, host):
        subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", self._namespace(host)])
        self._hosts.add(host)
        self.ip(host, "link set lo up")

    def _plug_in(self, host):
        if not self._hosts:
            self._add("switch")
            self.ip("switch", "link add name bridge0 up type bridge")
        self._add(host)
        self.ip("switch", f"link add name port{host} type veth peer name eth0 netns {self._namespace(host)}")
        self.ip("switch", f"link set port{host} master bridge0 up")
        self.ip(host, f"address add {address(host)}/24 dev eth0")
        self.ip(host, "link set eth0 up")
        self.disk(host).mkdir()

    def disk(self, host):
        return self.folder / str(host)

    def start(self, host, *command, **options):
        if host not in self._hosts:
            self._plug_in(host)
        # `ip netns exec` also gives the process its own mounts.
        script = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
        inside = ["ip", "netns", "exec", self._namespace(host), "sh", "-c", script, "sh", self.disk(host), self.folder]
        process = subprocess.Popen([*inside, *map(str, command)], env=self._env, start_new_session=True, **options)
        self.callback(kill, process)
        return process

    def serve(self, host, *command):
        with (self.folder / f"{host}.log").open("w") as log:
            return self.start(host, *command, stdout=log, stderr=log)

    def python(self, script, *arguments):
        if self.start(CLIENT, sys.executable, "-c", script, *arguments).wait(1800):
            sys.exit("a step on the client failed")

    def received(self, host):
        """Bytes, counted by the host's network interface."""
        path = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(self.start(host, "cat", path, stdout=subprocess.PIPE).communicate()[0])


def kill(process):
    if process.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def merge(network, hosts, arguments, cut_after=None):
    """Run on new workers. After `cut_after` lines of progress, the last host loses its network and its power.

    Returns the result, the count of those lines, and the MiB that each host received.
    """
    scheduler = f"tcp://{address(SCHEDULER)}:{8000 + hosts[0]}"
    out = f"s3://llme/out-{hosts[0]}"
    dask = [sys.executable, "-m", "dask"]
    quiet = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    stealing = f"DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING={not arguments.no_stealing}"
    head = network.serve(SCHEDULER, "env", stealing, *dask, "scheduler", f"--host={scheduler}", *quiet)
    own = [f"--nthreads={arguments.threads}", f"--memory-limit={arguments.memory_limit}", *quiet]
    workers = [network.serve(host, *dask, "worker", scheduler, f"--host={address(host)}", *own) for host in hosts]
    network.python(WAIT, scheduler, len(hosts))
    sources = [f"s3://llme/sources/{source.name}" for source in arguments.sources]
    command = [LLME, "run", *sources, f"--out={out}", f"--scheduler={scheduler}", *shlex.split(arguments.flags)]
    started = time.perf_counter()
    lines = []
    run = network.start(CLIENT, *command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in run.stdout:
        lines.append(line)
        if len(lines) == cut_after:
            network.ip("switch", f"link set port{hosts[-1]} down")
            kill(workers[-1])
            note(f"Killed the last of {len(hosts)} hosts after: {line.strip()}")
    if run.wait():
        sys.exit("".join(lines))
    seconds = time.perf_counter() - started
    fetched = [network.received(host) / MIB for host in hosts]
    for process in (*workers, head):
        kill(process)
    network.python(DOWNLOAD, out, f"result-{hosts[0]}")
    result = llme_dask.load(network.disk(CLIENT) / f"result-{hosts[0]}")
    by_stage = Counter()
    for stage in result.manifest["stages"]:
        by_stage[stage["stage"]] += stage["fetched_bytes"] / MIB
    each = ", ".join(f"{size:,.0f}" for size in fetched)
    note(f"Workers: {len(hosts)}. {seconds:.0f} s. MiB received by each: {each}; mean {np.mean(fetched):,.0f}.")
    note("  MiB of work files, by stage:", ", ".join(f"{name} {size:,.0f}" for name, size in by_stage.most_common(6)))
    return result, len(lines), fetched


def check_same(result, expected):
    words = expected.words[:: max(1, len(expected) // 2000)]
    if result.words != expected.words:
        sys.exit("the words differ from those of the first run")
    difference = np.abs(result[words] @ result[words].T - expected[words] @ expected[words].T).max()
    note(f"  Cosines among {len(words):,} words differ from the first run's by at most {difference:.1e}.")
    if difference > 1e-3:
        sys.exit("the results differ")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--workers", nargs="+", type=int, default=[3], help="one run for each of these counts")
    parser.add_argument("--threads", type=int, default=1, help="of each worker")
    parser.add_argument("--memory-limit", default="4GiB", help="of each worker")
    parser.add_argument("--flags", default="", help="for `llme run`, such as --flags='--dim 100'")
    parser.add_argument("--no-stealing", action="store_true", help="idle workers leave the others' tasks alone")
    parser.add_argument("--kill", action="store_true", help="repeat the last run, and kill one host midway")
    arguments = parser.parse_args()
    if arguments.kill and arguments.workers[-1] < 2:
        parser.error("--kill needs at least two workers")
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="llme-hosts-") as folder, Network(Path(folder)) as network:
        flags = [f"-{name}={address(STORE)}" for name in ("ip", "ip.bind", "s3.ip.bind")]
        flags += ["-dir=.", "-s3", "-s3.port.iceberg=0", "-master.telemetry=false", "-master.peers=none"]
        flags += ["-volume.max=100", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        network.serve(STORE, "weed", "server", *flags)
        network.python(UPLOAD, address(STORE), *arguments.sources)
        first = None
        host = FIRST_WORKER
        lines = 0
        print("| Hosts | MiB that a host receives, on average | Ratio | The most |\n| --- | --- | --- | --- |")
        for number, count in enumerate(arguments.workers + arguments.workers[-1:] * arguments.kill):
            cut_after = lines // 2 if number == len(arguments.workers) else None
            result, lines, fetched = merge(network, range(host, host + count), arguments, cut_after)
            host += count
            if first is None:
                first = result
                unit = np.mean(fetched)
            else:
                check_same(result, first)
            if cut_after is None:
                print(f"| {count} | {np.mean(fetched):,.0f} | {np.mean(fetched) / unit:.2f} | {max(fetched):,.0f} |")


if __name__ == "__main__":
    main()
