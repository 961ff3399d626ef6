"""A real Kubernetes, under the shipped Role. Stack and cards are stand-ins, so nothing is a `pass`."""

import json
import platform
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from kubernetes_cluster import NAMESPACE, RESOURCE
from sites import bare_plan
from stackshake.accelerators.pool import LeaseRequest
from stackshake.errors import InputError, RunnerError
from stackshake.matrix.load import load_matrix
from stackshake.matrix.select import select
from stackshake.pipeline.run import RunOptions, run_matrix
from stackshake.probing.connection import AgentConnection
from stackshake.probing.job import Job, RankPlacement, run_job
from stackshake.probing.values import ProbeOptions
from stackshake.results.model import Hardware
from stackshake.results.store import load_cell
from stackshake.runtimes.choose import RuntimeOptions
from stackshake.runtimes.kubernetes.kubectl import Kubectl
from stackshake.runtimes.kubernetes.launcher import KubernetesLauncher
from stackshake.runtimes.kubernetes.manifest import PodRequest, manifest_of
from stackshake.runtimes.kubernetes.pod import sweep
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.sandbox import Placement
from stackshake.util.progress import Progress
from stackshake.util.resources import ROOT
from stand_ins import eventually, write

pytestmark = pytest.mark.xdist_group("kubernetes")

PYTHON = "/opt/env/bin/python"
PROBE = """
import os
KIND = "both"
RUNS_ON = "cards"
DEADLINE = 100

def run(rank):
    seen = [os.environ["NODE"], os.path.exists("/var/run/secrets")]
    return {"ranks": rank.exchange(seen), "host": rank.host}
"""
TEMPLATE = """
apiVersion: v1
kind: Pod
spec:
  securityContext: {runAsUser: 1234, runAsNonRoot: true}
  containers:
    - name: mine
      env:
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
"""


@pytest.fixture
def start(kubernetes, tmp_path):
    """Starts one sandbox, with no first pod before it."""

    def start(settings=(), template=None, image=kubernetes.digest, **placement):
        settings = dict(settings)
        if template:
            settings["template"] = str(write(tmp_path / "pod.yaml", json.dumps({"spec": template})))
        launcher = KubernetesLauncher(KubernetesSettings.of(settings))
        launcher.hardware = Hardware(arch=platform.machine())
        return launcher.start(bare_plan(PYTHON, image=image), image, Placement(**placement))

    return start


def test_the_scheduler_gives_the_cards_and_a_pair_takes_two_nodes(kubernetes, tmp_path):
    write(tmp_path / "mine.py", PROBE)
    stacks = [
        {"name": "gone", "image": kubernetes.image + "0"},
        {"name": "a", "image": kubernetes.image},
        {"name": "here", "interpreter": sys.executable},
    ]
    text = f"stacks: {json.dumps(stacks)}\npairs: [{{trainer: a, server: a}}]\nprobes: [mine.py]"
    matrix = load_matrix(write(tmp_path / "matrix.yaml", text))
    options = RunOptions(results=tmp_path / "results", probing=ProbeOptions(only=("mine",)))
    settings = {"resource": RESOURCE, "nodes": "2", "template": str(write(tmp_path / "pod.yaml", TEMPLATE))}
    where = RuntimeOptions(
        runtime="kubernetes", settings=settings | {"context": "tests", "namespace": NAMESPACE}
    )
    gone, stack, here, pair = run_matrix(matrix, select(matrix), where, options, Progress())

    assert (gone.verdict, here.verdict) == ("error", "untested")
    assert "cannot get its image" in gone.detail and "tiny:10: not found" in gone.detail
    for cell in (stack, pair):
        assert (cell.verdict, cell.probes[0].status) == ("partial", "pass"), cell.detail
    assert stack.hardware.label.startswith("2x NVIDIA A800, driver 570.86.15")
    side = stack.sides["stack"]
    assert side.image == kubernetes.digest
    assert stack.probes[0].data["devices"] == [f"GPU-{side.node}-0", f"GPU-{side.node}-1"]
    server, trainer = (pair.sides[role].node for role in ("server", "trainer"))
    data = pair.probes[0].data
    assert {server, trainer} == {"node1", "node2"}
    assert data["devices"] == [f"GPU-{server}-0", f"GPU-{trainer}-0"]
    assert data["ranks"] == [[server, False], [trainer, False]]
    assert data["host"].startswith(f"10.216.{server[4:]}.") and data["transport"] == "unknown"
    assert load_cell(tmp_path / "results", "pair", pair.id, pair.hardware).sides["server"].node == server
    eventually(lambda: not kubernetes.pods())


@pytest.mark.parametrize(("cards_by_node", "granted"), [((1, 1), 2), ((1, 0), 0)])
def test_nodes_with_one_card_serve_a_pair_if_there_are_two_of_them(
    kubernetes, tmp_path, monkeypatch, cards_by_node, granted
):
    monkeypatch.setattr("stackshake.runtimes.kubernetes.pod._OPTIONAL_WAIT", 2)
    template = str(write(tmp_path / "pod.yaml", TEMPLATE))
    launcher = KubernetesLauncher(KubernetesSettings.of({"resource": RESOURCE, "template": template}))
    kubernetes.announce(*cards_by_node)
    try:
        launcher.survey_with(kubernetes.digest, PYTHON)
    finally:
        kubernetes.announce(4, 4)
    with launcher.lease(LeaseRequest(count=2, sides=2)) as lease:
        assert (launcher.hardware.count, len(lease.devices)) == (1, granted)


THROTTLED = """
import glob, sys, time
sys.path += glob.glob("/tmp/stackshake-*/probes")
from inside import system
system._runnable_threads = lambda: 0
meter, due = system.LoadMeter(), time.monotonic() + 0.5
while time.monotonic() < due: pass
busy = meter.sample()
time.sleep(0.3); meter.sample(); time.sleep(0.3)
print(busy["runnable"] >= busy["cores"], meter.sample()["runnable"])
"""


def test_a_pod_that_its_quota_holds_back_is_crowded(kubernetes, tmp_path):
    template = write(tmp_path / "pod.yaml", "spec: {containers: [{resources: {limits: {cpu: 200m}}}]}")
    launcher, never = (
        KubernetesLauncher(KubernetesSettings.of({"template": str(template)})),
        threading.Event(),
    )
    plan = bare_plan(PYTHON, image=kubernetes.digest)
    with closing(launcher.launch(plan, kubernetes.digest, Placement())) as sandbox:
        sandbox.unpack((), 60, never)
        assert sandbox.run([PYTHON, "-c", THROTTLED], {}, never)["output"] == "True 0\n"


def test_a_pair_is_held_to_one_node_and_a_peer_out_of_reach_is_an_error(start, monkeypatch):
    with closing(start({"nodes": "1"})) as first:
        with closing(start({"nodes": "1"}, peer=first)) as second:
            assert (second.node, second.address == first.address) == (first.node, False)
        monkeypatch.setattr("stackshake.runtimes.kubernetes.launcher._NETWORK_PATIENCE", 1)
        first.address = "10.214.0.99"  # on the tests' own switch, where nobody answers
        with pytest.raises(RunnerError, match=r"cannot reach the pod .* does a NetworkPolicy"):
            start({"nodes": "1"}, peer=first)


@pytest.mark.parametrize(
    ("template", "error", "reason"),
    [
        (
            {"nodeSelector": {"rack": "none"}},
            RunnerError,
            "within 3 s: Unschedulable: 0/2 nodes are available",
        ),
        ({"hostNetwork": True}, RunnerError, 'violates PodSecurity "baseline:latest": host namespaces'),
        ({"tolleration": []}, InputError, r'pod.yaml: .*unknown field "spec.tolleration"'),
    ],
)
def test_a_pod_that_is_not_given_comes_with_the_reason(start, kubernetes, template, error, reason):
    with pytest.raises(error, match=reason):
        start({"queue-timeout": "3"}, template)
    assert not kubernetes.pods()


def test_cards_are_asked_of_the_scheduler_and_a_full_quota_is_waited_for(kubernetes):
    quota = {"hard": {"pods": "0"}}
    kubernetes.create("ResourceQuota", metadata={"name": "none"}, spec=quota)
    eventually(lambda: "used" in kubernetes.admin("get", "resourcequota", "none", "-ojson"))
    settings = {"resource": RESOURCE, "cards": "5", "queue-timeout": "1"}
    with pytest.raises(RunnerError, match="exceeded quota: none"):
        KubernetesLauncher(KubernetesSettings.of(settings)).survey_with(kubernetes.digest, PYTHON)
    launcher = KubernetesLauncher(KubernetesSettings.of(settings | {"queue-timeout": "7"}))
    with ThreadPoolExecutor(1) as pool, pytest.raises(RunnerError, match=f"2 Insufficient {RESOURCE}"):
        waiting = pool.submit(launcher.survey_with, kubernetes.digest, PYTHON)
        time.sleep(1)
        kubernetes.admin("delete", "resourcequota", "none")
        waiting.result()


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGKILL])
def test_a_pod_that_is_still_pending_is_deleted_with_the_run(kubernetes, tmp_path, fate):
    write(tmp_path / "matrix.yaml", f"stacks: [{{image: '{kubernetes.image}'}}]")
    write(tmp_path / "pod.yaml", "spec: {nodeSelector: {rack: none}}")
    command = [
        sys.executable,
        "-m",
        "stackshake",
        "matrix",
        "--runtime=kubernetes",
        "--set=template=pod.yaml",
    ]
    with subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    ) as process:
        try:
            eventually(kubernetes.pods, 90)
        finally:
            process.send_signal(fate)
    eventually(lambda: not kubernetes.pods())
    assert process.returncode == (130 if fate == signal.SIGINT else -9)


def test_a_run_deletes_only_its_own_kind_of_pod_and_only_once_nobody_waits_for_it(kubernetes, monkeypatch):
    spec = {"containers": [{"name": "stackshake", "image": "none"}], "nodeSelector": {"rack": "none"}}
    for name, owner, patience in (
        ("lost", "stackshake", 60),
        ("queued", "stackshake", 9000),
        ("other", "x", 60),
    ):
        labels, notes = {"app.kubernetes.io/managed-by": owner}, {"stackshake/queue-timeout": str(patience)}
        kubernetes.create("Pod", metadata={"name": name, "labels": labels, "annotations": notes}, spec=spec)
    kubectl, later = Kubectl(None, None), time.time() + 3600
    assert sweep(kubectl) == []
    monkeypatch.setattr("stackshake.runtimes.kubernetes.pod.time.time", lambda: later)
    assert sweep(kubectl) == ["lost"]
    assert [pod["metadata"]["name"] for pod in kubernetes.pods()] == ["other", "queued"]


def test_the_manual_s_template_and_policy_are_accepted(kubernetes, tmp_path):
    *_, template, policy = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/runtimes.md").read_text(), re.S)
    given = {"template": str(write(tmp_path / "pod.yaml", template)), "resource": "nvidia.com/gpu"}
    request = PodRequest(
        image=kubernetes.digest, command=["python"], cards=2, arch="aarch64", on_node="node1"
    )
    pod = json.dumps(manifest_of(request, KubernetesSettings.of(given)))
    assert "created" in Kubectl(None, None).run("create", "--dry-run=server", "-f-", given=pod)
    assert "created" in kubernetes.admin("create", "--dry-run=server", "-f-", input=policy)


def evict(kubernetes, sandbox):
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": sandbox.pod.name}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{sandbox.pod.name}/eviction"
    kubernetes.admin("create", f"--raw={path}", "-f-", input=json.dumps(body))


def preempt(kubernetes, sandbox):
    kubernetes.create("PriorityClass", "scheduling.k8s.io/v1", metadata={"name": "urgent"}, value=1000)
    container = {"name": "work", "image": "localhost/pause:1", "resources": {"limits": {RESOURCE: 4}}}
    spec = {"priorityClassName": "urgent", "nodeSelector": {"kubernetes.io/hostname": sandbox.node}}
    kubernetes.create("Pod", metadata={"name": "urgent"}, spec={"containers": [container], **spec})


def cut_off(kubernetes, sandbox):
    kubernetes.link(sandbox.node, "down")


@pytest.mark.parametrize(
    ("fate", "reason"),
    [
        (evict, "EvictionByEvictionAPI"),
        (preempt, "PreemptionByScheduler"),
        pytest.param(cut_off, "NodeNotReady", marks=pytest.mark.slow),
    ],
)
def test_a_pod_that_is_taken_away_is_a_fault_of_the_runner(start, kubernetes, tmp_path, fate, reason):
    probe = write(tmp_path / "waits.py", "import time\ndef run(rank): time.sleep(600)")
    holds_a_card = {"containers": [{"resources": {"limits": {RESOURCE: 1}}}]}
    sandbox = start(template=holds_a_card, probe_files=(probe,))
    with closing(AgentConnection(sandbox, 60)) as link:
        link.wait_for_agent()
        job = Job(
            probe="file:0", seats=[RankPlacement(link=link, imports=())], deadline=90, import_deadline=90
        )
        try:
            fate(kubernetes, sandbox)
            with pytest.raises(RunnerError, match=f"{sandbox.pod.name} on {sandbox.node}: {reason}"):
                run_job(job)
            assert reason in sandbox.why_silent()
        finally:
            kubernetes.link(sandbox.node, "up")
