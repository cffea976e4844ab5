"""`--cluster` and its options, and a caller's own cluster, as far as they need no batch queue."""

import json

import httpx
import pytest
from distributed import LocalCluster

import llme_dask
from llme_dask import LlmeError
from llme_dask.config.job import make_job
from llme_dask.config.resources import Resources
from llme_dask.engine.cluster import connect
from llme_dask.engine.dashboard import choose_secret, dashboard_link
from llme_dask.engine.plan import capacity_of
from tests.engine.rig import QUICK, command
from tests.support import write_sources

SLURM = "dask_jobqueue.SLURMCluster"


def test_options_are_read_as_users_type_them():
    typed = ["cores=4", "memory = 16GB", "walltime=01:00:00", "account=007", "nanny=False", 'job-extra=["-C a=b"]']
    assert Resources(cluster=SLURM, cluster_option=typed).cluster_option == {
        "cores": 4,
        "memory": "16GB",
        "walltime": "01:00:00",
        "account": "007",
        "nanny": False,
        "job_extra": ["-C a=b"],
    }


def test_arguments_override_the_config_one_option_at_a_time(tmp_path):
    config = tmp_path / "llme.toml"
    config.write_text(f'cluster = "{SLURM}"\n[cluster-option]\ncores = 4\nqueue = "long"\n')

    def resources(**given):
        return make_job(["a.txt"], "out", config=config, **given).resources

    assert resources(cluster_option=["queue=short"]).cluster_option == {"cores": 4, "queue": "short"}
    assert resources(scheduler="tcp://127.0.0.1:1") == Resources(scheduler="tcp://127.0.0.1:1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cluster=slurm"], "give a class with its module"),
        (["--cluster=tls://127.0.0.1:8786"], "give --scheduler for the address"),
        (["--cluster=absent.Cluster"], "No module named 'absent'"),
        (["--cluster=dask_jobqueue.SlurmCluster"], "has no Dask cluster class of that name"),
        (["--cluster=json.dumps"], "has no Dask cluster class of that name"),
        (["--cluster=distributed.SSHCluster"], "would have no keys.*--open-cluster"),
        ([f"--cluster={SLURM}", "--cluster-option=security=false"], "would have no keys"),
        ([f"--cluster={SLURM}", "--cluster-option=cores"], "give KEY=VALUE"),
        ([f"--cluster={SLURM}", "--cluster-option=job_extra=['a']"], "with double quotes"),
        ([f"--cluster={SLURM}", "--scheduler=tcp://127.0.0.1:1"], "not both"),
        (["--scheduler=", "--cluster-option=cores=4"], "needs --cluster"),
    ],
)
def test_a_wrong_cluster_is_refused_before_the_folder_is_made(tmp_path, flags, message):
    failed = command("run", *write_sources(tmp_path), "--out", tmp_path / "out", *flags)
    assert failed.exit_code == 1
    pytest.LineMatcher(failed.output.splitlines()).re_match_lines([f"Error: .*{message}"])
    assert not (tmp_path / "out").exists()


def test_a_plan_takes_the_size_of_the_jobs_and_submits_none(tmp_path):
    options = {"cores": 8, "processes": 2, "memory": "10GB"}
    capacity = capacity_of(Resources(cluster=SLURM, cluster_option=options, workers=6))
    assert (capacity.memory, capacity.threads, capacity.processes) == (4e9, 4, 6)
    flags = [f"--cluster-option={name}={value}" for name, value in options.items()]
    planned = command("plan", *write_sources(tmp_path), "--dim=8", "--json", f"--cluster={SLURM}", *flags)
    assert 0 < json.loads(planned.stdout)["all"]["memory"] <= 4e9


@pytest.mark.parametrize("kind", ["cluster", "client"])
def test_a_callers_cluster_does_the_work_and_stays_open(local_cluster, tmp_path, kind):
    scheduler = local_cluster.dask.scheduler
    with local_cluster.client() as client:
        before = scheduler.n_tasks
        given = client if kind == "client" else local_cluster.dask
        llme_dask.run(write_sources(tmp_path), tmp_path / "out", cluster=given, **QUICK)
        assert scheduler.n_tasks > before
        assert client.submit(abs, -1).result() == 1
    with pytest.raises(LlmeError, match="has been closed"):
        llme_dask.run(write_sources(tmp_path), tmp_path / "other", cluster=client, **QUICK)


@pytest.mark.slow
def test_another_class_gets_keys_workers_and_the_chosen_secret(monkeypatch):
    monkeypatch.setenv("LLME_DASHBOARD_SECRET", "a-secret-that-lasts")
    options = {"processes": False, "host": "127.0.0.1"}
    with connect(Resources(cluster=LocalCluster, cluster_option=options, workers=3)) as connection:
        assert [address[:6] for address in connection.client.nthreads()] == ["tls://"] * 3
        link = httpx.URL(connection.dashboard_link())
        assert (link.host, link.path) == ("127.0.0.1", "/a-secret-that-lasts/status")
        assert httpx.get(link.join("/status"), trust_env=False).status_code == 403
    with pytest.raises(httpx.ConnectError):
        httpx.get(link, trust_env=False)


def test_a_secret_that_is_easy_to_guess_is_refused(monkeypatch):
    monkeypatch.setenv("LLME_DASHBOARD_SECRET", "llme")
    with pytest.raises(LlmeError, match="16 or more"):
        choose_secret()


def test_the_secret_as_a_bearer_token_opens_the_metrics_only(local_cluster):
    with local_cluster.client() as client:
        link = httpx.URL(dashboard_link(client))
    secret = link.path.split("/")[1]

    def get(path, token):
        return httpx.get(link.join(path), headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60)

    assert "dask_scheduler_workers{" in get("/metrics", secret).text
    assert get("/metrics", secret[:-1]).status_code == 403
    assert get("/info/main/logs.html", secret).status_code == 403
