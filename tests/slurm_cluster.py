"""A real Slurm of the tests' own: a controller and two nodes, in namespaces that end with one process.

The nodes have an address and a host name each, and two made-up cards. They share this machine's files.
To a job that asks for the resource `single`, they are nodes with one card.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from stand_ins import eventually, write

PROGRAMS = ("munged", "slurmctld", "slurmd", "srun", "ip", "unshare", "nsenter", "setpriv")
_CLIENTS = ("srun", "salloc", "squeue", "scancel", "scontrol", "sinfo")
ADDRESSES = {"login": "10.213.0.1", "node1": "10.213.0.11", "node2": "10.213.0.12"}

_CONF = """
ClusterName=tests
SlurmctldHost=login({login})
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir=/run/spool
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
MessageTimeout=30
ReturnToService=2
GresTypes=gpu,single
NodeName=node1 NodeAddr={node1} CPUs=8 RealMemory=16000 Gres=gpu:2,single:1 Features=a800
NodeName=node2 NodeAddr={node2} CPUs=8 RealMemory=16000 Gres=gpu:2,single:1
PartitionName=main Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
PartitionName=small Nodes=node2
PartitionName=stopped Nodes=ALL State=DOWN
"""

# The machine's own /run, host names and cgroups are covered, for these processes only.
_START = """
set -e
hostname login
mount -t tmpfs none /run
mount -t tmpfs none /sys/fs/cgroup
mkdir /sys/fs/cgroup/systemd
mount --bind {folder}/hosts /etc/hosts
ip link set lo up
ip link add switch type bridge
ip address add {login}/24 dev switch
ip link set switch up
munged --foreground --force --socket={folder}/munge --key-file={folder}/key \\
    --pid-file=/run/munged.pid --seed-file=/run/munged.seed &
until [ -S {folder}/munge ]; do sleep 0.05; done
slurmctld -D &
node() {{
    ip netns add $1
    ip link add $1 type veth peer name eth0 netns $1
    ip link set $1 master switch up
    ip -n $1 address add $2/24 dev eth0
    ip -n $1 link set eth0 up
    ip -n $1 link set lo up
    nsenter --net=/run/netns/$1 unshare --uts --mount \\
        sh -c "hostname $1; mount -t tmpfs none /run; mkdir /run/spool; exec slurmd -D" &
}}
node node1 {node1}
node node2 {node2}
wait
"""

_NVIDIA_SMI = """#!/bin/sh
case "$1" in --query-gpu*) ;; *) exit;; esac
node=$(hostname)
for card in 0 1; do
    echo "$card, GPU-$node-$card, $(cat {folder}/$node.model), 570.86.15, 0, 81920, Default"
done
"""


class OwnCluster:
    def __enter__(self):
        self.folder = folder = Path(tempfile.mkdtemp(prefix="slurm"))
        places = {"folder": folder, **ADDRESSES}
        write(folder / "slurm.conf", _CONF.format(**places))
        write(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1\n")
        write(folder / "gres.conf", f"Name=gpu File={folder}/card[0-1]\nName=single Count=1\n")
        write(
            folder / "hosts",
            "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items()),
        )
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o400)
        (folder / "state").mkdir()
        for card in (0, 1):
            os.mknod(folder / f"card{card}", 0o20600, os.makedev(1, 3 + 2 * card))
        for node in ("node1", "node2"):
            self.set_model(node, "NVIDIA A800")
        write(folder / "cards/nvidia-smi", _NVIDIA_SMI.format(folder=folder)).chmod(0o755)
        conf = {"SLURM_CONF": str(folder / "slurm.conf")}
        own = ["unshare", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *own, "sh", "-c", _START.format(**places)],
                env=os.environ | conf,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        for client in _CLIENTS:  # as if on the login node
            enter = f"nsenter --target={self._process.pid} --net --uts"
            write(folder / "bin" / client, f'#!/bin/sh\nexec {enter} {shutil.which(client)} "$@"\n').chmod(
                0o755
            )
        self.env = conf | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        try:
            eventually(lambda: self._has_started(), 90)
        except BaseException:
            print((folder / "log").read_text()[-4000:])
            self.__exit__()
            raise
        return self

    def _has_started(self):
        assert self._process.poll() is None
        return (self.folder / "munge").exists() and self.is_idle()

    def is_idle(self):
        return self.run("sinfo", "-h", "-N", "-p", "main", "-o", "%t").split() == ["idle", "idle"]

    def set_model(self, node, model):
        write(self.folder / f"{node}.model", model)

    def run(self, *command):
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, timeout=120)
        return done.stdout

    def jobs(self, columns="%i"):
        return self.run("squeue", "-h", "-o", columns).splitlines()

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
