"""A real Slurm of one machine: plain processes on loopback."""

import getpass
import os
import subprocess

from tests.engine.rig import Processes
from tests.ports import free_port
from tests.programs import program
from tests.support import wait_until

# Jobs wait in `closed` until a test moves them, and `short` refuses to start one of over a minute.
_CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={controller_port}
SlurmdPort={node_port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser={user}
SlurmdUser={user}
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
MailProg=/bin/true
MpiDefault=none
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
PartitionName=closed Nodes=localhost State=DOWN
PartitionName=short Nodes=localhost State=UP MaxTime=1
"""
# The options that keep a cluster on loopback.
ON_LOOPBACK = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": ["--host", "127.0.0.1"]}


class Slurm(Processes):
    """Programs find it by the variables in `env`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.env = {"SLURM_CONF": str(folder / "slurm.conf")}

    def __enter__(self):
        munged, controller, node, _ = map(program, ("munged", "slurmctld", "slurmd", "sbatch"))
        folder = self.folder
        ports = {"controller_port": free_port(), "node_port": free_port()}
        (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, user=getpass.getuser(), **ports))
        (folder / "state").mkdir()
        (folder / "spool").mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        try:
            self.server(
                [munged, "--foreground", "--force", f"--socket={folder}/munge.socket", *files], folder / "munged"
            )
            wait_until((folder / "munge.socket").exists, 30)
            self.server([controller, "-D"], folder / "slurmctld", self.env)
            self.server([node, "-D", "-N", "localhost"], folder / "slurmd", self.env)
            wait_until(lambda: self.ask("sinfo", "-h", "-p", "main", "-o", "%T") == ["idle"], 60)
        except BaseException:
            self.close()
            raise
        self.callback(self.empty)
        return self

    def ask(self, *command):
        answer = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, check=True)
        return answer.stdout.split()

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return sorted(self.ask("squeue", "-h", "-t", states, "-o", "%i"), key=int)

    def empty(self):
        if jobs := self.jobs():
            self.ask("scancel", *jobs)
            wait_until(lambda: not self.jobs(), 60)
