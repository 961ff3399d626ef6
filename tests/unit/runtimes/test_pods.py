"""The Kubernetes runtime without a cluster: settings, templates, manifests and what a status means."""

import json
import os
from datetime import datetime, timezone

import pytest

from stackshake.errors import InputError, RunnerError
from stackshake.runtimes.kubernetes.kubectl import Kubectl
from stackshake.runtimes.kubernetes.manifest import PATIENCE, PodRequest, manifest_of
from stackshake.runtimes.kubernetes.pod import is_abandoned
from stackshake.runtimes.kubernetes.settings import KubernetesSettings
from stackshake.runtimes.kubernetes.status import PodStatus
from stand_ins import write

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@pytest.fixture
def settings(tmp_path):
    def settings(template, **more):
        file = write(tmp_path / "pod.yaml", template)
        return KubernetesSettings.of({"resource": "huawei.com/Ascend910", "template": str(file), **more})

    return settings


def pod_of(settings, **request):
    return manifest_of(PodRequest(**{"image": "a@sha256:1", "command": ["python"], **request}), settings)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"namespace": "--all"}, "namespace takes lower-case"),
        ({"resource": "memory"}, "as nvidia.com/gpu, not 'memory'"),
        ({"cards": "2"}, "needs the devices' name too"),
        ({"resource": "a.b/c", "cards": "0"}, "cards takes a number from 1"),
        ({"template": "/no/such.yaml"}, "cannot read /no/such.yaml"),
    ],
)
def test_a_bad_setting_is_named(given, message):
    with pytest.raises(InputError, match=message):
        KubernetesSettings.of(given)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("", "line 1: the file is empty"),
        ("- a", "must be a mapping"),
        ("kind: Job", "line 1: `kind` must be Pod"),
        ("tolerations: []", "a pod has no key 'tolerations'"),
        ("metadata:\n  namespace: a", "line 2: remove namespace.*--set namespace"),
        ("spec: {nodeName: a}", "use a nodeSelector"),
        ("spec: {restartPolicy: Always}", "remove restartPolicy"),
        ("spec: {containers: {name: a}}", "containers must be a list"),
        ("spec: {containers: [{}, {}]}", "one container"),
        ("spec:\n  containers:\n    - command: [sh]", "line 3: remove command"),
        ("spec: {containers: [{volumeMounts: [a]}]}", "an item of volumeMounts must be a mapping"),
        ("spec: {containers: [{resources: {limits: {huawei.com/Ascend910: 8}}}]}", "--set cards=N"),
        ("spec: {affinity: {nodeAffinity: []}}", "nodeAffinity must be a mapping"),
        ("spec: {priority: .nan}", "pod.yaml: Out of range"),
        ("spec: !!python/object/apply:os.getcwd []", "tag .* is not supported"),
    ],
)
def test_a_bad_template_is_refused_with_its_place(settings, template, message):
    with pytest.raises(InputError, match=message):
        settings(template)


def test_a_template_is_merged_as_data_and_cannot_undo_what_a_sandbox_needs(settings):
    given = settings("""
        metadata:
          name: mine
          labels: {queue: "{{ 1 }} $(A)", app.kubernetes.io/managed-by: me}
        spec:
          activeDeadlineSeconds: 9
          affinity:
          volumes: [{name: data, emptyDir: {}}]
          containers:
            - name: any
              env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}, {name: A, value: b}]
              volumeMounts: [{name: data, mountPath: /a}, {name: data, mountPath: /b}]
              resources: {limits: {memory: 8Gi}}
        """)
    pod = pod_of(given, cards=2, command=["sh", "-c", "echo $(A) $$"])
    (container,) = pod["spec"]["containers"]
    assert pod["metadata"]["name"].startswith("stackshake-")
    labels = pod["metadata"]["labels"]
    assert (labels["queue"], labels["app.kubernetes.io/managed-by"]) == ("{{ 1 }} $(A)", "stackshake")
    assert (pod["spec"]["activeDeadlineSeconds"], pod["spec"]["enableServiceLinks"]) == (9, False)
    assert container["resources"] == {"limits": {"memory": "8Gi", "huawei.com/Ascend910": "2"}}
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/dev/shm", "/a", "/b"]
    assert container["command"][-1] == "echo $$(A) $$$$"
    (on_cpu,) = pod_of(given, on_node="n")["spec"]["containers"]
    variables = {each["name"]: each["value"] for each in on_cpu["env"]}
    assert (variables["NVIDIA_VISIBLE_DEVICES"], variables["A"]) == ("void", "b")
    assert on_cpu["resources"] == {"limits": {"memory": "8Gi"}}


def test_defaults_give_way_where_they_would_clash_with_the_template(settings):
    spec = pod_of(settings("spec: {hostPID: true, hostIPC: true}"))["spec"]
    assert not {"shareProcessNamespace", "volumes"} & spec.keys()
    own = "spec: {volumes: [{name: s}], containers: [{volumeMounts: [{name: s, mountPath: /dev/shm}]}]}"
    assert pod_of(settings(own))["spec"]["volumes"] == [{"name": "s"}]


def test_each_of_the_users_node_terms_is_narrowed_and_the_template_stays_as_it_was(settings):
    terms = [{"matchExpressions": [{"key": rack, "operator": "Exists"}]} for rack in "ab"]
    given = settings(
        json.dumps({"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}})
    )
    field = {"key": "metadata.name", "operator": "NotIn", "values": ["n1"]}
    for request, added in (({"not_on_node": "n1"}, {"matchFields": [field]}), ({}, {})):
        required = pod_of(given, **request)["spec"]["affinity"]["nodeAffinity"][REQUIRED]
        assert required["nodeSelectorTerms"] == [term | added for term in terms]


def status_of(state=(), conditions=(), **status):
    containers = [{"name": "sidecar", "state": {"running": {"startedAt": "x"}}}]
    containers.append({"name": "stackshake", "state": dict(state)})
    listed = [dict(zip(("type", "status", "reason"), each, strict=False)) for each in conditions]
    return PodStatus({"status": {"containerStatuses": containers, "conditions": listed, **status}})


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (status_of({"terminated": {"reason": "OOMKilled"}}), "OOMKilled: it ran out of memory"),
        (status_of(phase="Failed", reason="Evicted", message="low on memory"), "Evicted: low on memory"),
        (status_of(conditions=[("Ready", "False"), ("ContainersReady", "True")]), "NodeNotReady"),
        (
            status_of(conditions=[("Ready", "False", "ReadinessGatesNotReady"), ("ContainersReady", "True")]),
            "",
        ),
        (status_of(conditions=[("Ready", "False"), ("ContainersReady", "False")]), ""),
        (status_of({"terminated": {"reason": "Error", "exitCode": 1}}), ""),
    ],
)
def test_what_the_cluster_did_to_a_pod_is_told_from_its_own_end(status, reason):
    assert status.disruption.startswith(reason) and bool(status.disruption) == bool(reason)
    assert not status.running


@pytest.mark.parametrize(
    ("message", "lasting"),
    [
        ("a/b:1: not found", True),
        ("pull access denied", True),
        ("unexpected status: 403 Forbidden", True),
        ("pull QPS exceeded", False),
        ("dial tcp 10.0.0.1:5403 i/o timeout", False),
    ],
)
def test_a_pull_is_given_up_at_once_only_if_trying_again_cannot_help(message, lasting):
    assert status_of({"waiting": {"reason": "ErrImagePull", "message": message}}).lacks_image == lasting


@pytest.mark.parametrize(
    ("state", "age", "abandoned"),
    [
        ("running", 90000, False),
        ("terminated", 60, False),
        ("terminated", 700, True),
        ("waiting", 700, False),
    ],
)
def test_a_pod_is_abandoned_only_when_no_run_can_still_want_it(state, age, abandoned):
    metadata = {"creationTimestamp": "2026-01-01T00:00:00Z", "annotations": {PATIENCE: "1800"}}
    pod = {**status_of({state: {"reason": "any"}}).pod, "metadata": metadata}
    assert is_abandoned(pod, datetime(2026, 1, 1, tzinfo=timezone.utc).timestamp() + age) == abandoned


def test_the_context_is_fixed_at_the_start_and_no_cluster_is_guessed(tmp_path, monkeypatch):
    write(tmp_path / "kubectl", f"#!/bin/sh\ncat '{tmp_path}/config'").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    config = {
        "contexts": [{"name": "lab", "context": {"cluster": "c", "namespace": "team"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://c.invalid"}}],
    }
    write(tmp_path / "config", json.dumps(config))
    with pytest.raises(RunnerError, match="knows no cluster"):
        Kubectl(None, None)
    with pytest.raises(InputError, match="no context 'lob'; did you mean 'lab'"):
        Kubectl("lob", None)
    write(tmp_path / "config", json.dumps(config | {"current-context": "lab"}))
    assert Kubectl(None, None).command("get") == ["kubectl", "--context=lab", "--namespace=team", "get"]


@pytest.mark.parametrize(
    ("stack", "message"), [("torch: 2.6.0", "--set registry="), ("interpreter: /bin/sh", "pods run images")]
)
def test_a_matrix_that_no_pod_can_run_is_bad_input(cli, tmp_path, stack, message):
    write(tmp_path / "matrix.yaml", f"stacks: [{{{stack}}}]")
    done = cli("matrix", "--runtime=kubernetes", env={"KUBECONFIG": os.devnull})
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr
