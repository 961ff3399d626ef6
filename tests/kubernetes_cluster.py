"""A real Kubernetes of the tests' own: a control plane and nodes, in namespaces that end with one process.

Each node has a kubelet, a containerd, an address and a cgroup, and announces cards that do not exist.
`env` is that of a user with nothing but the Role that stackshake ships, where Baseline is enforced.
"""

import ctypes
import hashlib
import io
import json
import os
import platform
import shlex
import shutil
import socket
import subprocess
import tarfile
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import requests

from stackshake.runtimes import kubernetes
from stand_ins import eventually, write

PROGRAMS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "setpriv"),
    *("containerd", "ctr", "runc", "/usr/lib/cni/ptp", "openssl", "gcc", "ip", "unshare", "nsenter"),
)
NAMESPACE, RESOURCE = "lab", "example.com/gpu"
ROLE = Path(kubernetes.__file__).with_name("role.yaml")
CGROUPS = Path("/sys/fs/cgroup")
_SERVER = "https://10.214.0.1:6443"
_PAUSE = "localhost/pause:1"

# These processes see neither the machine's /run nor its /var/log, and can change no setting of its kernel.
_START = """
set -e
cd {folder}
mount -t tmpfs none /run
mount -t tmpfs none /var/log
for part in /proc/sys/* /proc/sysrq-trigger; do
    [ $part = /proc/sys/net ] || [ ! -e $part ] || mount --bind -o ro $part $part
done
mkdir /run/etcd
ip link set lo up
ip link add switch type bridge
ip address add 10.214.0.1/24 dev switch
ip link set switch up
etcd --data-dir=/run/etcd --log-level=error --logger=zap > etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=10.214.0.1 --cert-dir=certs \\
    --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.215.0.0/24 \\
    --service-account-issuer=tests --service-account-key-file=key --service-account-signing-key-file=key \\
    --kubelet-preferred-address-types=InternalIP --enable-priority-and-fairness=false > api.log 2>&1 &
until [ -e ready ]; do sleep 0.1; done
kube-scheduler --kubeconfig=admin --leader-elect=false --secure-port=0 > scheduler.log 2>&1 &
kube-controller-manager --kubeconfig=admin --leader-elect=false --secure-port=0 \\
    --controllers=serviceaccount,nodelifecycle,resourcequota,podgc --flex-volume-plugin-dir=/run/flex \\
    --node-monitor-period=1s --node-monitor-grace-period=20s > controllers.log 2>&1 &
for n in {numbers}; do
    ip netns add node$n
    ip link add node$n type veth peer name eth0 netns node$n
    ip link set node$n master switch up
    ip -n node$n address add 10.214.0.1$n/24 dev eth0
    ip -n node$n link set eth0 up
    ip -n node$n link set lo up
    ip -n node$n route add default via 10.214.0.1
    for other in {numbers}; do
        [ $other = $n ] || ip -n node$n route add 10.216.$other.0/24 via 10.214.0.1$other
    done
    (
        for group in {groups}; do echo 0 > $group/node$n/cgroup.procs; done
        exec nsenter --net=/run/netns/node$n unshare --uts --mount --cgroup sh node$n/start
    ) > node$n.log 2>&1 &
done
wait
"""

# A kubelet wants these settings of the kernel, and takes the root cgroup for its own. It gets copies of the
# settings, and a root that holds nothing else. It is not started unless both are so.
_NODE = """
set -e
cd {folder}
hostname {name}
umount --lazy /sys
mount -t sysfs -o ro none /sys
mount -t tmpfs none /sys/fs/cgroup
for controllers in {controllers}; do
    mkdir /sys/fs/cgroup/$controllers
    mount -t cgroup -o $controllers none /sys/fs/cgroup/$controllers
    [ -d /sys/fs/cgroup/$controllers/{name}-root ]
done
mount -t tmpfs none /run
mount -t tmpfs none /var/log
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \\
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [ ! -w /proc/sys/${{setting%=*}} ]
    copy=$(mktemp -p /run)
    echo ${{setting#*=}} > $copy
    mount --bind $copy /proc/sys/${{setting%=*}}
done
mount --bind lib /var/lib
mount --make-rshared /
containerd --config=containerd.toml > containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.05; done
ctr --namespace=k8s.io images import ../pause.tar
exec kubelet --config=kubelet.json --kubeconfig=../admin
"""

_CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{_PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
containerd.discard_unpacked_layers = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "/var/lib/networks"
"""

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "failSwapOn": False,
    "protectKernelDefaults": True,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "resolvConf": "",
    "volumePluginDir": "/run/flex",
    "nodeLeaseDurationSeconds": 8,
    # The disk and the memory are shared with other work, which must not get pods evicted or images removed.
    "evictionHard": {"memory.available": "0%", "nodefs.available": "0%", "imagefs.available": "0%"},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
}

_PAUSE_SOURCE = """
#include <signal.h>
#include <unistd.h>
int main(void) { signal(SIGCHLD, SIG_IGN); signal(SIGTERM, _exit); for (;;) pause(); }
"""


def hierarchies():
    """The controllers of each hierarchy of cgroups v1."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [names for _, names, _ in rows if names and "=" not in names]


def image_blobs(root, variables=()):
    """An OCI image of a folder: its layer, its configuration and its manifest."""
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
        for path in sorted(root.iterdir()):
            tar.add(path, path.name)
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin", *variables], "Entrypoint": ["/pause"]},
        "rootfs": {"type": "layers", "diff_ids": [digest_of(layer.getvalue())]},
    }
    blobs = [layer.getvalue(), json.dumps(config).encode()]
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": _described(blobs[1], "config.v1+json"),
        "layers": [_described(blobs[0], "layer.v1.tar")],
    }
    return [*blobs, json.dumps(manifest).encode()]


def digest_of(blob):
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


def _described(blob, kind):
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest_of(blob), "size": len(blob)}


def push(root, reference, registry, variables=()):
    """Make a folder an image of the registry. Returns `REPOSITORY@sha256:...`."""
    repository, tag = reference.removeprefix(f"{registry.host}/").split(":")
    url, (*blobs, manifest) = f"http://{registry.host}/v2/{repository}", image_blobs(root, variables)
    with requests.Session() as client:
        client.trust_env, client.auth = False, (registry.login["username"], registry.login["password"])
        for blob in blobs:
            upload = client.post(f"{url}/blobs/uploads/").headers["Location"]
            client.put(upload, blob, params={"digest": digest_of(blob)}).raise_for_status()
        kind = {"Content-Type": json.loads(manifest)["mediaType"]}
        client.put(f"{url}/manifests/{tag}", manifest, headers=kind).raise_for_status()
    return f"{registry.host}/{repository}@{digest_of(manifest)}"


def _write_pause_image(folder):
    (root := folder / "pause").mkdir()
    gcc = ["gcc", "-static", "-o", root / "pause", "-x", "c", "-"]
    subprocess.run(gcc, input=_PAUSE_SOURCE, text=True, check=True)
    blobs = image_blobs(root)
    named = _described(blobs[-1], "manifest.v1+json") | {"annotations": {"io.containerd.image.name": _PAUSE}}
    files = {f"blobs/{digest_of(blob).replace(':', '/')}": blob for blob in blobs}
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [named]}).encode()
    files["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
    with tarfile.open(folder / "pause.tar", "w") as tar:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(entry, io.BytesIO(data))


def _socket_in(namespace):
    """A socket of another network namespace. Only a thread that then ends goes there."""

    def make():
        with open(namespace) as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
        return socket.socket()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(make).result()


def _in_background(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _copy(source, target):
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _forward(listener, port):
    def serve(client):
        with client, socket.socket() as server, suppress(OSError):
            server.connect(("127.0.0.1", port))
            _in_background(_copy, client, server)
            _copy(server, client)

    with listener, suppress(OSError):
        while True:
            _in_background(serve, listener.accept()[0])


class OwnKubernetes:
    def __init__(self, parent=None, nodes=2):
        """Its data, images included, is in a new folder under `parent`."""
        self.folder = Path(tempfile.mkdtemp(prefix="kubernetes", dir=parent))
        assert shlex.quote(str(self.folder)) == str(self.folder), "the scripts do not quote this path"
        self.nodes = [f"node{number + 1}" for number in range(nodes)]
        self._groups = {names: CGROUPS / names / self.folder.name for names in hierarchies()}
        self._listeners = []
        self._logins = []
        self.env = {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "KUBECONFIG": f"{self.folder}/user"}
        self.env["KUBECACHEDIR"] = f"{self.folder}/cache"

    def __enter__(self):
        self._write_files()
        groups = " ".join(map(str, self._groups.values()))
        numbers = " ".join(node[4:] for node in self.nodes)
        write(self.folder / "start", _START.format(folder=self.folder, groups=groups, numbers=numbers))
        # When this process ends, however it does, the shell reads the end of its input and clears up.
        keeper = f"""
            setpriv --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time \\
                unshare --net --ipc --uts --pid --fork --kill-child --mount-proc --propagation=private \\
                sh {self.folder}/start > /dev/null &
            echo $!; read -r end; kill -9 $!; wait
            for group in {groups}; do
                for try in $(seq 100); do
                    [ -d $group ] || break
                    find $group -depth -type d -delete || sleep 0.2
                done
            done
            rm -rf --one-file-system {self.folder}
        """
        with (self.folder / "start.log").open("wb") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._keeper = subprocess.Popen(["sh", "-c", keeper], **pipes, start_new_session=True)
        self._pid = int(self._keeper.stdout.readline())
        client = Path(shutil.which("kube-apiserver")).with_name("kubectl")  # the machine's may be years older
        client = client if client.exists() else shutil.which("kubectl")
        kubectl = f'#!/bin/sh\nexec nsenter --target={self._pid} --net {client} "$@"\n'
        write(self.folder / "bin/kubectl", kubectl).chmod(0o755)
        try:
            self._set_up()
        except BaseException:
            for log in sorted(self.folder.glob("*.log")):
                print(log.name, log.read_text()[-2500:], sep="\n")
            self.__exit__()
            raise
        return self

    def _write_files(self):
        folder, token = self.folder, uuid.uuid4().hex
        write(folder / "tokens", f"{token},admin,admin,system:masters\n")
        self._write_config("admin", token)
        subprocess.run(["openssl", "genrsa", "-out", folder / "key", "2048"], check=True, capture_output=True)
        _write_pause_image(folder)
        for name in self.nodes:
            home, controllers = folder / name, " ".join(self._groups)
            write(home / "start", _NODE.format(folder=home, name=name, controllers=controllers))
            write(home / "containerd.toml", _CONTAINERD)
            write(home / "kubelet.json", json.dumps(_KUBELET))
            pods = {
                "type": "host-local",
                "subnet": f"10.216.{name[4:]}.0/24",
                "routes": [{"dst": "0.0.0.0/0"}],
            }
            network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": pods}]}
            write(home / "lib/networks/pods.conflist", json.dumps(network))
            for names, own in self._groups.items():
                for group in (own, own / name, own / name / f"{name}-root"):
                    group.mkdir(exist_ok=True)
                    for file in ("cpuset.cpus", "cpuset.mems") if "cpuset" in names else ():
                        (group / file).write_text((group.parent / file).read_text())

    def _write_config(self, name, token):
        cluster = {"server": _SERVER, "certificate-authority": f"{self.folder}/certs/apiserver.crt"}
        context = {"cluster": "tests", "user": name, "namespace": NAMESPACE}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "tests",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": context}],
        }
        write(self.folder / name, json.dumps(config))

    def _set_up(self):
        eventually(lambda: (self.folder / "certs/apiserver.key").exists(), 120)
        eventually(lambda: self.admin("get", "--raw=/readyz", check=False) == "ok", 120)
        (self.folder / "ready").touch()
        baseline = {"name": NAMESPACE, "labels": {"pod-security.kubernetes.io/enforce": "baseline"}}
        self.create("Namespace", metadata=baseline)
        self.admin("apply", "-f", ROLE)
        self._write_config("user", self.admin("create", "token", "stackshake", "--duration=24h").strip())
        eventually(self.is_ready, 120)
        self.announce(*[4] * len(self.nodes))

    def announce(self, *cards_by_node):
        for node, cards in zip(self.nodes, cards_by_node, strict=True):
            status = {"capacity": {RESOURCE: str(cards)}, "allocatable": {RESOURCE: str(cards)}}
            self.admin(
                "patch", "node", node, "--subresource=status", "--patch", json.dumps({"status": status})
            )

    def pull_from(self, registry):
        """Let the nodes reach a registry on this machine's loopback, and give the namespace its login."""
        port = int(registry.host.rpartition(":")[2])
        for node in self.nodes:
            listener = _socket_in(f"/proc/{self._pid}/root/run/netns/{node}")
            listener.bind(("127.0.0.1", port))
            listener.listen()
            self._listeners.append(listener)
            _in_background(_forward, listener, port)
        login = {".dockerconfigjson": json.dumps({"auths": {registry.host: registry.login}})}
        self._logins.append(name := {"name": f"login-{port}"})
        self.create("Secret", metadata=name, type="kubernetes.io/dockerconfigjson", stringData=login)
        secrets = json.dumps({"imagePullSecrets": self._logins})
        eventually(lambda: self.admin("patch", "serviceaccount", "default", "--patch", secrets, check=False))

    def admin(self, *arguments, check=True, **options):
        command = [self.folder / "bin/kubectl", f"--kubeconfig={self.folder}/admin", *arguments]
        env = os.environ | self.env
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def create(self, kind, version="v1", **fields):
        self.admin("create", "-f-", input=json.dumps({"apiVersion": version, "kind": kind, **fields}))

    def is_ready(self):
        nodes = json.loads(self.admin("get", "nodes", "-ojson"))["items"]
        return [node["spec"].get("taints") for node in nodes] == [None] * len(self.nodes)

    def pods(self, *phases):
        pods = json.loads(self.admin("get", "pods", "-ojson"))["items"]
        return [pod for pod in pods if not phases or pod["status"]["phase"] in phases]

    def link(self, node, state):
        """Cut a node off, with "down", or bring it back."""
        subprocess.run(
            ["nsenter", f"--target={self._pid}", "--net", "ip", "link", "set", node, state], check=True
        )

    def __exit__(self, *error):
        for listener in self._listeners:
            listener.shutdown(socket.SHUT_RDWR)
        self._keeper.communicate(b"\n")
