"""Sources and results on a real S3 server, with workers that share no disk."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
import s3fs
from llme_dask.flows.vanished import refuse_vanished

import llme_dask
from llme_dask import LlmeError
from llme_dask.config.job import choose_sources
from llme_dask.store import Folder, Output, Part, RowParts, locks
from llme_dask.store.cache import Cache
from llme_dask.store.work import are_sound, content_of
from tests.engine.rig import (
    FLAGS,
    OPTIONS,
    Processes,
    StockCluster,
    assert_same,
    command,
    wait_until,
)
from tests.flows.test_watching import MODEL, OTHERS, SOURCES, find_sources, names
from tests.knowledge.miniature import write_lesson
from tests.ports import free_port, is_listening
from tests.programs import program
from tests.support import make_tables, write_sources

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("s3")]
CACHE_BYTES = 100_000


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """The server's file system. The environment points every client at it, and at nothing else."""
    port_names = [f"{service}.port{kind}" for service in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = {name: free_port() for name in port_names}
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "AWS_DEFAULT_REGION": "us-east-1"}
    env |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_EC2_METADATA_DISABLED": "true"}
    env |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull, "no_proxy": "127.0.0.1"}
    flags = ["-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"]
    flags += ["-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=20", "-master.peers=none"]
    flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    with Processes() as processes, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
            patch.delenv(name)
        for name, value in env.items():
            patch.setenv(name, value)
        flags += [f"-{name}={port}" for name, port in ports.items()]
        growth = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}  # in place of seven volumes at a time
        processes.server([program("weed"), "server", *flags], tmp_path_factory.mktemp("s3") / "server", growth)
        wait_until(lambda: is_listening(ports["s3.port"]))
        s3fs.S3FileSystem.clear_instance_cache()
        filesystem = Folder("s3://llme").filesystem
        filesystem.mkdir("llme")
        # The server takes no write in its first 15 s, which would outlast a test's short lease.
        filesystem.pipe_file("llme/ready", b"ready")
        yield filesystem
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def out(store):
    return f"s3://llme/{uuid.uuid4().hex}"


def test_a_job_on_s3_survives_a_killed_run_and_a_killed_worker(store, out, processes, sources, scheduler, tmp_path):
    urls = [f"{out}-sources/{Path(source).name}" for source in sources]
    for source, url in zip(sources, urls, strict=True):
        store.put_file(source, url)
    with StockCluster(tmp_path, env={"LLME_CACHE_SIZE": str(CACHE_BYTES)}) as cluster:
        workers = [cluster.add_worker() for _ in range(3)]
        undisturbed = llme_dask.run(sources, tmp_path / "undisturbed", scheduler=scheduler, **OPTIONS)
        for worker in workers:
            cluster.joined(worker)
        setup = "from llme_dask.store import locks; locks.LEASE_SECONDS = 4"
        run = processes.llme("run", *urls, "--out", out, "--scheduler", cluster.address, *FLAGS, setup=setup)
        lines = []
        while "round 1" not in "".join(lines):
            assert run.poll() is None, lines + run.stdout.readlines()
            lines.append(run.stdout.readline())
        run.send_signal(signal.SIGKILL)
        cluster.remove(workers.pop())
        damaged = min(store.glob(f"{out}/work/weights/*/part-00001.*.npy"))
        store.pipe_file(damaged, store.cat_file(damaged)[:-8] + b"damaged!")
        wait_until(lambda: command("clean", out, "--dry-run").exit_code == 0, 30)

        first = llme_dask.run(urls, out, scheduler=cluster.address, align=True, **OPTIONS)
        assert_same(first, undisturbed)
        built = {stage["stage"]: stage for stage in first.manifest["stages"] if not stage["reused"]}
        built.pop("placing-weights", None)  # it runs beside the solver, so it may have ended
        assert built.keys() == {"weights", "solve", "sharpen", "place", "ranks", "whitening", "publish", "text"}
        assert built["weights"]["tasks"] - built["weights"]["tasks_reused"] == 1
        assert not store.glob(f"{out}/work/solve/*/round-*")

        second = llme_dask.run(urls, out, scheduler=cluster.address, align=True, dim=8, method="gcca")
        assert second.words == first.words
        assert second.manifest["changes"]["mean_cosine"] > 0.9
        for worker in workers:
            cached = [path.stat().st_size for path in worker.scratch.glob("**/llme-cache-*/*")]
            assert 0 < sum(cached) <= CACHE_BYTES < store.du(out)

    assert command("versions", out, "--use", first.version).exit_code == 0
    assert command("clean", out, "--keep=1").exit_code == 0
    assert {key.split("/")[-2] for key in store.find(f"{out}/versions")} == {first.version}
    lasting = {stage["key"] for stage in first.manifest["stages"] if stage["stage"] != "shard"}
    assert {key.split("/")[-2] for key in store.find(f"{out}/work")} == lasting
    assert_same(llme_dask.load(out), undisturbed)
    assert second[second.words[-1]].shape == (8,)  # a reader outlives its version


def test_a_text_model_that_is_fitted_on_s3_equals_a_local_one(store, out, sources, scheduler, tmp_path):
    options = write_lesson(tmp_path, make_tables()[0][0], 1000) | {"method": "gcca", "dim": 8}
    local = llme_dask.run(sources, tmp_path / "out", scheduler=scheduler, **options)
    remote = llme_dask.run(sources, out, **options)  # on a new cluster, which has the store's address
    texts = Path(options["texts"]).read_text().splitlines()
    assert remote.manifest["text"]["fit"]["used"]
    assert not {key.split("/")[-3] for key in store.find(f"{out}/work")} & {"texts", "teach", "tokens"}
    np.testing.assert_allclose(remote.encode(texts), local.encode(texts), atol=1e-5)


def test_an_object_is_read_to_be_checked_only_if_it_was_replaced(store, out, monkeypatch):
    part = Part(Output(Folder(out)).work("stage", "key"), "part")
    part.save("rows", np.arange(100))
    folder = part.work.files
    url = f"{folder.url}/rows.npy"
    with monkeypatch.context() as patch:
        patch.setattr(store, "open", None)
        assert are_sound(folder, part.written)
    assert are_sound(folder, content_of(part.written)), "as after a copy from a disk"
    whole = store.cat_file(url)
    for damaged in (whole[:-1] + b"!", whole[:-1]):
        store.pipe_file(url, damaged)
        assert not are_sound(folder, part.written)


def test_the_lease_is_renewed_and_then_released(store, out, monkeypatch):
    monkeypatch.setattr(locks, "_RENEWALS_PER_LEASE", 200)
    output = Output(Folder(out))
    with output.locked():
        taken = store.info(f"{out}/lock")["LastModified"]
        wait_until(lambda: store.info(f"{out}/lock")["LastModified"] > taken)
        with pytest.raises(LlmeError, match=r"another run is writing .* its lock ends in \d+ s"), output.locked():
            pass
        assert locks.is_locked(output.root)
    assert not locks.is_locked(output.root)
    with output.locked() as held:
        held.check_permit()


@pytest.mark.parametrize("used_before", [False, True])
def test_one_of_several_takes_the_lease(out, used_before):
    output = Output(Folder(out))
    if used_before:
        with output.locked():
            pass
    with ExitStack() as held, ThreadPoolExecutor(6) as pool:
        attempts = [pool.submit(held.enter_context, output.locked()) for _ in range(6)]
        errors = [attempt.exception() for attempt in attempts]
    assert errors.count(None) == 1
    assert all(isinstance(error, locks.BusyError) for error in errors if error)


def test_a_lease_that_was_renewed_since_it_was_read_is_not_replaced(out):
    """This fails if s3fs drops `IfMatch`."""
    holder, rival = locks._Lease(Folder(out)), locks._Lease(Folder(out))
    holder.take()
    stale = rival.read().condition
    holder.extend(45)
    with pytest.raises(OSError):
        rival._put(45, stale)


def takes_over(stack, output):
    with suppress(locks.BusyError):
        return stack.enter_context(output.locked())


def test_a_run_that_lost_its_lease_cannot_publish(out, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    monkeypatch.setattr(locks, "_RENEWALS_PER_LEASE", 0.001)  # as if the machine were asleep
    output = Output(Folder(out))
    with ExitStack() as successor:
        with output.locked() as stalled:
            monkeypatch.setattr(locks, "LEASE_SECONDS", 450)
            wait_until(lambda: takes_over(successor, output))
            with pytest.raises(LlmeError, match="no longer holds the lock"):
                stalled.point_to(output.version("a"))
        with pytest.raises(locks.BusyError), output.locked():  # nor did it release the other's lease
            pass
    assert output.latest() is None


def test_a_task_fetches_each_object_once_and_the_cache_shrinks_after(store, out, tmp_path, monkeypatch):
    cache = Cache(tmp_path, limit=2500)
    folder = Folder(out)
    requests = []

    def put(name, value):
        with folder.writing(f"{name}.npy") as path, path.open("wb") as file:
            np.save(file, np.full(1000, value, np.uint8))

    for value in range(4):
        put(value, value)
    call = store._call_s3
    monkeypatch.setattr(
        store, "_call_s3", lambda method, *rest, **named: requests.append(method) or call(method, *rest, **named)
    )
    with cache.task():
        for _block in range(20):
            assert [folder.array(str(value), shared=False)[0] for value in range(4)] == [0, 1, 2, 3]
    assert requests.count("get_object") == 4
    assert len(requests) < 20
    assert len(list(tmp_path.iterdir())) == 2
    put(3, 9)
    requests.clear()
    with cache.task():
        assert [folder.array(name)[0] for name in "23"] == [2, 9]
    assert requests.count("get_object") == 1
    with cache.task("a run") as reads:
        assert [folder.array(name)[0] for name in "30"] == [9, 0]
    assert reads.fetched_bytes == store.size(f"{out}/0.npy")
    requests.clear()
    with cache.task("a run"):
        assert [folder.array(name)[0] for name in "30"] == [9, 0]
    assert not requests


def test_only_the_range_of_rows_that_is_asked_for_is_fetched_and_only_once(store, out, tmp_path, monkeypatch):
    monkeypatch.setattr("llme_dask.store.cache._BLOCK_BYTES", 100)
    monkeypatch.setattr("llme_dask.store.cache._BLOCKS_PER_REQUEST", 50)
    whole = np.arange(1, 30_001, dtype=np.int16).reshape(-1, 10)
    rng = np.random.default_rng(0)
    parts = RowParts(Folder(out), 3000, 3000)
    url = f"{out}/part-00000.npy"
    with parts.files.writing("part-00000.npy") as path, path.open("wb") as file:
        np.save(file, whole)
    with Cache(tmp_path, limit=2**20).task() as reads:
        np.testing.assert_array_equal(parts.take(np.array([2999, 2870])), whole[[2999, 2870]])
        assert 130 * 20 <= reads.fetched_bytes <= 130 * 20 + 400
        for start in rng.integers(2900, size=20):
            ((span, rows),) = parts.each(slice(start, start + rng.integers(1, 100)))
            np.testing.assert_array_equal(rows, whole[span])
        np.testing.assert_array_equal(parts.files.array("part-00000"), whole)
    assert reads.fetched_bytes == store.size(url)
    store.pipe_file(url, store.cat_file(url)[:-10])
    with Cache(tmp_path, limit=2**20).task(), pytest.raises(OSError, match="cut short"):
        parts.read(slice(2870, 3000))


def test_a_delete_that_the_store_refuses_is_an_error(store, out, monkeypatch):
    store.pipe({f"{out}/work/{name}": b"" for name in ("free", "kept")})
    call = store._call_s3

    async def refusing(method, *rest, **named):
        """A bulk delete succeeds, and only lists the keys that it could not delete."""
        if method == "delete_objects":
            objects = [each for each in named["Delete"]["Objects"] if not each["Key"].endswith("kept")]
            answer = await call(method, *rest, **named | {"Delete": {"Objects": objects}}) if objects else {}
            return answer | {"Errors": [{"Key": "kept", "Code": "AccessDenied"}]}
        if method == "delete_object" and named["Key"].endswith("kept"):
            raise PermissionError("Access Denied")
        return await call(method, *rest, **named)

    monkeypatch.setattr(store, "_call_s3", refusing)
    for name in ("work", "work/kept"):
        with pytest.raises(PermissionError):
            Folder(out).remove(name)
    assert list(Folder(f"{out}/work").sizes()) == ["kept"]


def test_bad_locations_on_s3(store, out, sources):
    store.pipe_file(f"{out}/theirs/notes.txt", b"theirs")
    for location, message in {f"{out}/theirs": "holds other files", f"{out}/theirs/notes.txt": "is a file"}.items():
        with pytest.raises(LlmeError, match=message):
            llme_dask.run(sources, location, **OPTIONS)
    with pytest.raises(LlmeError, match="no such file"):
        llme_dask.run([f"{out}/missing.txt"], f"{out}/new", **OPTIONS)
    assert store.find(out) == [f"{out}/theirs/notes.txt".removeprefix("s3://")]


def test_an_unreachable_store_is_one_message(store, sources, monkeypatch, capfd):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    run = command("run", *sources, "--out", "s3://llme/out", *FLAGS)
    (message,) = run.output.splitlines()
    assert run.exit_code == 1
    assert message.startswith("Error: cannot write to s3://llme/out: Could not connect")
    assert capfd.readouterr() == ("", "")


def test_a_bucket_is_watched_as_a_folder_is(store):
    store.pipe({f"llme/in/{name}": b"a 1 2" for name in (*SOURCES, *OTHERS, *MODEL)})
    store.call_s3("put_object", Bucket="llme", Key="in/", Body=b"")
    before = find_sources("s3://llme/in/")
    assert before.keys() == {f"s3://llme/in/{name}" for name in (*SOURCES, "bert")}
    assert find_sources("s3://llme/in") == before
    store.pipe({"llme/in/news.bin": b"a 1 3", "llme/in/bert/vocab.txt": b"a 1 3"})
    assert names(dict(find_sources("s3://llme/in").items() - before.items())) == {"news.bin", "bert"}
    store.pipe({"llme/in/de/news.vec": b"a 1 3"})
    assert find_sources("s3://llme/in").keys() - before.keys() == {"s3://llme/in/de/news.vec"}
    store.mkdir("empty")
    assert find_sources("s3://empty") == find_sources("s3://llme/not-yet") == {}
    with pytest.raises(LlmeError, match="s3://misspelt/in"):
        find_sources("s3://misspelt/in")


def test_an_object_that_a_rename_gave_another_etag_has_not_vanished(store, scheduler, tmp_path):
    first, second = write_sources(tmp_path, make_tables(100, dims=(5, 5), share=1))
    llme_dask.run([first], tmp_path / "out", method="conc", scheduler=scheduler)
    output = Output(Folder(str(tmp_path / "out")))
    # An upload in parts has another ETag than the same bytes in one piece.
    where = {"Bucket": "llme", "Key": "renamed.txt"}
    where["UploadId"] = store.call_s3("create_multipart_upload", **where)["UploadId"]
    part = store.call_s3("upload_part", **where, PartNumber=1, Body=Path(first).read_bytes())
    parts = {"Parts": [{"PartNumber": 1, "ETag": part["ETag"]}]}
    store.call_s3("complete_multipart_upload", **where, MultipartUpload=parts)
    refuse_vanished(output, choose_sources(["s3://llme/renamed.txt"], []))

    store.put_file(second, "llme/other.txt")  # the same words, with other vectors
    with pytest.raises(LlmeError, match="now missing"):
        refuse_vanished(output, choose_sources(["s3://llme/other.txt"], []))
