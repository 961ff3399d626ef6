"""What a user can say of a runtime, and what a launcher makes of it. Nothing is started."""

import re
from types import SimpleNamespace

import pytest

from stackshake.accelerators.base import Device
from stackshake.accelerators.pool import LeaseRequest
from stackshake.cli.options import parse_settings
from stackshake.errors import InputError, RunnerError
from stackshake.matrix.load import load_matrix
from stackshake.results.model import Hardware
from stackshake.runtimes import slurm
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.choose import RuntimeOptions, open_runtimes
from stackshake.runtimes.command import Machine
from stackshake.runtimes.prefix import parse_prefix
from stackshake.runtimes.sandbox import Placement
from stackshake.util.progress import Progress
from stand_ins import write


def stack_of(folder, item, defaults="{}"):
    return load_matrix(write(folder / "matrix.yaml", f"defaults: {defaults}\nstacks: [{item}]")).stacks[0]


@pytest.mark.parametrize(
    ("runtime", "given", "message"),
    [
        ("slurm", ["partition"], "takes KEY=VALUE"),
        ("slurm", ["mem=1G", "mem=2G"], "given twice"),
        ("slurm", ["partiton=gpu"], "did you mean"),
        ("slurm", ["nodes=3"], "nodes takes a number from 1 to 2"),
        ("slurm", ["Queue_Timeout=²"], "queue-timeout takes a number"),
        ("slurm", ["gres=2"], "gres takes GPUs such as"),
        ("slurm", ["gres=gpu:0"], "gres takes GPUs such as"),
        ("slurm", ["container=docker"], "takes apptainer or pyxis"),
        ("slurm", ["srun=--exclusive -N2"], "sets -N2 itself"),
        ("slurm", ["srun=--comment='a"], "no closing quotation"),
        ("slurm", ["compression=xz"], "compression takes"),
        ("auto", ["partition=gpu"], "settings go with a cluster's --runtime"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_queued(runtime, given, message):
    with pytest.raises(InputError, match=re.escape(message)):
        open_runtimes(RuntimeOptions(runtime=runtime, settings=parse_settings(given)), None, Progress())


@pytest.mark.parametrize(
    ("text", "cards"),
    [
        ("gpu", ("gpu", 2)),
        ("npu:8", ("npu", 8)),
        ("gpu:a100", ("gpu:a100", 2)),
        ("gpu:4090:1", ("gpu:4090", 1)),
    ],
)
def test_gres_is_a_name_a_type_and_a_count(text, cards):
    settings = slurm.SlurmSettings.of({"gres": text})
    assert (settings.gres, settings.cards) == cards


def test_a_launcher_needs_a_program_and_an_interpreter_stack():
    for text in ("", "env 'a", "no-such-program"):
        with pytest.raises(InputError, match="--launcher"):
            parse_prefix(text)
    with pytest.raises(InputError, match="none of these has"):
        open_runtimes(RuntimeOptions(launcher=parse_prefix("env")), None, Progress())
    with pytest.raises(InputError, match="--devices"):
        open_runtimes(RuntimeOptions(runtime="slurm"), (0,), Progress())


def test_paths_are_found_from_the_matrix_file_and_recorded_as_they_were_typed(tmp_path):
    (tmp_path / "env").mkdir()
    stack = stack_of(tmp_path, "{interpreter: env}", defaults="{python: 3.12, torch: 2.8.0}")
    assert (stack.python, stack.entry()["interpreter"], stack.versions) == (
        f"{tmp_path}/env/bin/python",
        "env",
        {},
    )
    assert stack_of(tmp_path, "{interpreter: python3}").python == "python3"
    assert (
        stack_of(tmp_path, "{image: ../My Images/a.sif}").image_file == f"{tmp_path.parent}/My Images/a.sif"
    )
    assert stack_of(tmp_path, "{image: example/train:1}").image_file is None
    for wrong in ("{interpreter: a, torch: 2.8.0}", "{interpreter: a, image: b}", "{interpreter: --help}"):
        with pytest.raises(InputError, match=r"matrix\.yaml"):
            stack_of(tmp_path, wrong)


@pytest.mark.parametrize(
    ("named", "variables", "address"),
    [
        ("10.1.0.5", {}, "10.1.0.5"),
        ("127.0.1.1", {}, "10.0.0.5"),
        (None, {"GLOO_SOCKET_IFNAME": "ib0,eth0"}, "10.1.0.5"),
    ],
)
def test_a_sandbox_is_reached_by_gloos_interface_its_name_or_its_default_route(named, variables, address):
    interfaces = {"127.0.0.1": "lo", "172.17.0.1": "docker0", "10.0.0.5": "eth0", "10.1.0.5": "ib0"}
    machine = Machine(
        hostname="a",
        arch="",
        interfaces=interfaces,
        named_address=named,
        default_interface="eth0",
        variables={},
    )
    assert machine.address(variables) == address


@pytest.fixture
def launcher(monkeypatch):
    """A launcher whose sandboxes are only their command and variables, on nodes with one card."""

    class Recorded(SimpleNamespace):
        def __init__(self, command, env, name):
            super().__init__(command=command, env=env, node="node1", returncode=0)

    def survey(self, sandbox, cards):
        self.surveyed = SimpleNamespace(variables={})
        return Hardware(accelerator="cuda", count=1)

    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(slurm.shutil, "which", lambda program: program)
    monkeypatch.setattr(slurm, "SlurmSandbox", Recorded)
    monkeypatch.setattr(slurm, "run_briefly", lambda command, env, _: Recorded(command, env, ""))
    monkeypatch.setattr(slurm.SlurmLauncher, "survey", survey)
    return lambda **settings: slurm.SlurmLauncher({"gres": "gpu:1", **settings}, Progress())


@pytest.mark.parametrize(
    ("settings", "wanted", "granted"),
    [
        ({}, {"sides": 1}, 1),
        ({}, {"sides": 2}, 2),
        ({}, {"sides": 2, "one_host": True}, 0),
        ({"nodes": "1"}, {"sides": 2}, 0),
        ({"nodes": "2"}, {"sides": 2}, 2),
    ],
)
def test_nodes_with_one_card_serve_only_a_pair_that_may_take_two(launcher, settings, wanted, granted):
    with launcher(**settings).lease(LeaseRequest(count=2, **wanted)) as lease:
        assert (len(lease.devices), bool(lease.shortage)) == (granted, granted < 2)


def test_each_kind_of_container_is_asked_for_the_driver_only_on_cards(launcher, tmp_path):
    plan = InstallPlan(stack=stack_of(tmp_path, "{image: /a.sqsh, env: {TOKEN: hush}}"), name="a")
    cards = Placement(devices=(Device(accelerator="cuda", index=0, identity=""),))
    on_cards, on_cpu = (launcher(container="pyxis").launch(plan, "id", each) for each in (cards, Placement()))
    assert {"--container-image=/a.sqsh", "--no-container-mount-home", "--gres=gpu:1"} <= set(on_cards.command)
    assert [each.env["NVIDIA_VISIBLE_DEVICES"] for each in (on_cards, on_cpu)] == ["all", "void"]
    assert "hush" not in str(on_cards)
    on_cards, on_cpu = (launcher().launch(plan, "id", each).command for each in (cards, Placement()))
    assert ("--nv" in on_cards, "--nv" in on_cpu, "--gres=gpu:1" in on_cpu) == (True, False, False)


def test_the_first_look_into_an_image_asks_pyxis_for_no_driver(launcher):
    look = launcher(container="pyxis").run_in_image("/a.sqsh", ["true"])
    exported = next(option for option in look.command if option.startswith("--export="))
    assert look.env["NVIDIA_VISIBLE_DEVICES"] == "void" and "NVIDIA_VISIBLE_DEVICES" in exported


@pytest.mark.parametrize("runtime", ["auto", "apptainer"])
def test_a_stranger_s_stack_falls_back_to_no_virtual_environment(tmp_path, monkeypatch, runtime):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.setattr("stackshake.runtimes.apptainer.find_apptainer", lambda: "apptainer")
    own, theirs = (stack_of(tmp_path, f"{{torch: 2.8.0{more}}}") for more in ("", ", sources: container"))
    assert open_runtimes(RuntimeOptions(runtime=runtime), None, Progress(), [own])[0].builds_on_host
    with pytest.raises(RunnerError, match="only in a container"):
        open_runtimes(RuntimeOptions(runtime=runtime), None, Progress(), [own, theirs])
    assert open_runtimes(RuntimeOptions(runtime="venv"), None, Progress(), [theirs])[0].builds_on_host
