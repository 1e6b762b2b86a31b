"""A real Slurm of one node on loopback, with Delta's partition and features and four null devices as GPUs."""

import os
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "srun", "squeue", "scancel", "scontrol", "sinfo")
PATIENCE_S = 90

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
KillWait=5
NodeName=gpub001 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=64 RealMemory=128000 Gres=gpu:4 \
Features=projects,perf,nvperf
PartitionName=gpuA40x4 Nodes=ALL Default=YES MaxTime=48:00:00 State=UP
PartitionName=gpuA40x4-brief Nodes=ALL MaxTime=7 State=UP
"""


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "Slurm never reached the state that the test waits for"
        time.sleep(0.2)
    return result


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


class Cluster:
    def __init__(self, folder):
        self.variables = {"SLURM_CONF": str(folder / "slurm.conf")}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        self.env |= self.variables

    def ask(self, *command, cwd=None):
        done = subprocess.run(command, env=self.env, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def field(self, job_id, code):
        return self.ask("squeue", "-h", "--states=all", "-j", job_id, "-o", code)

    def live_jobs(self):
        return self.ask("squeue", "-h", "-o", "%i").split()

    def drain(self):
        until(lambda: not self.live_jobs())

    def cancel_all(self):
        if jobs := self.live_jobs():
            subprocess.run(["scancel", *jobs], env=self.env, capture_output=True)
        self.drain()


@contextmanager
def one_node_slurm(folder):
    cluster = Cluster(folder)
    (folder / "munge.key").write_bytes(os.urandom(1024))
    (folder / "munge.key").chmod(0o600)
    for name in ("state", "spool"):
        (folder / name).mkdir()
    for number in range(4):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    (folder / "gres.conf").write_text(f"NodeName=gpub001 Name=gpu File={folder}/gpu[0-3]\n")
    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, host=host, ports=free_ports()))

    with ExitStack() as stack:
        log = stack.enter_context((folder / "daemons.log").open("w"))
        daemons = []

        def start(*command):
            daemons.append(subprocess.Popen(command, env=cluster.env, cwd=folder, stdout=log, stderr=log))
            stack.callback(daemons[-1].wait)
            stack.callback(daemons[-1].terminate)

        def alive():
            assert all(daemon.poll() is None for daemon in daemons), (folder / "daemons.log").read_text()
            return True

        files = (f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.sock", *files)
        until(lambda: alive() and (folder / "munge.sock").exists())
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "gpub001")
        until(lambda: alive() and cluster.ask("sinfo", "-h", "-o", "%T") == "idle")
        yield cluster
