"""The API, and a made-up accelerator, framework and launcher that are added through it alone."""

import json
import re
import subprocess
import sys

import pytest

import stackshake
from local_index import LocalIndex
from small_runs import Project
from stackshake.util.resources import ROOT
from stand_ins import write

DEVICE = """
    import os
    from inside.accelerator import Accelerator

    class Tpu(Accelerator):
        device_type = "tpu"

        def open(self, card):
            return "tpu-" + os.environ["TPU_VISIBLE"].split(",")[card]

    ACCELERATOR = Tpu()
"""
FRAMEWORK = """
    import os

    def send(rank):
        import zephyr
        rank.exchange([zephyr.WIRE, os.environ["TPU_VISIBLE"]])

    def receive(rank):
        import zephyr
        wire, card = rank.exchange()[1]
        rank.check(wire == zephyr.WIRE, f"the trainer speaks {wire}")
        return {"detail": f"{rank.backend} from {card} to {os.environ['TPU_VISIBLE']}"}
"""
SCRIPT = """
    import contextlib, dataclasses, json, pathlib
    import stackshake as api

    class Tpu(api.Accelerator):
        name, title, vendor, card = "tpu", "TPU", "Acme", "TPU"
        torch_backend = library = "tccl"
        inside, source = "devices.tpu", pathlib.Path("device.py")

        def discover(self):
            devices = (api.Device(accelerator="tpu", index=n, identity=f"tpu-{n}") for n in (4, 5))
            idle = {"driver": "1.0", "used_mib": 0, "total_mib": 1024, "has_processes": False}
            return [api.Card(device=device, **idle) for device in devices]

        def process_env(self, devices):
            return {"TPU_VISIBLE": ",".join(str(device.index) for device in devices)}

    class Queue(api.LocalLauncher):
        leases = []

        @contextlib.contextmanager
        def lease(self, request):
            with super().lease(request) as lease:
                self.leases.append(request.count)
                yield lease

    roles = {
        "trainer": api.RoleSpec(code="frameworks.zephyr:send", packages=("zephyr",)),
        "server": api.RoleSpec(code="frameworks.zephyr:receive", packages=("zephyr",)),
    }
    probe = api.ProbeSpec(name="zephyr-sync", code="", roles=roles, runs_on="cards", kinds=("pair",))
    api.register_accelerator(Tpu())
    api.register_framework(
        api.Framework(
            component=api.Component(key="zephyr", module="zephyr", axis=99),
            probes=lambda library: [probe],
            inside="frameworks.zephyr",
            source=pathlib.Path("framework.py"),
        )
    )

    def open_queue(progress):
        launcher = Queue()
        return api.Runtime("queue", api.VenvStore(launcher.hardware.arch, progress), launcher)

    api.register_runtime("queue", open_queue)
    matrix = api.load_matrix(pathlib.Path("matrix.yaml"))
    probing = api.ProbeOptions(only=("imports", "zephyr-sync"))
    options = api.RunOptions(results=pathlib.Path("results"), probing=probing)
    where = api.RuntimeOptions(runtime="queue")
    cells = api.run_matrix(matrix, api.select(matrix), where, options, api.Progress())
    print(json.dumps([Queue.leases, {cell.id: dataclasses.asdict(cell) for cell in cells}]))
"""


@pytest.fixture
def project(tmp_path):
    with LocalIndex() as index:
        project = Project(tmp_path, index)
        project.add_torch("2.8.0")
        yield project


def run_script(project, source):
    script = write(project.folder / "script.py", source)
    return subprocess.check_output([sys.executable, script], cwd=project.folder, env=project.env, text=True)


def test_a_made_up_accelerator_framework_and_launcher_need_no_change_to_the_core(project):
    for version in ("1.0.0", "2.0.0"):
        project.index.add("zephyr", version, files={"zephyr/__init__.py": f"WIRE = {version!r}"})
    stacks = "[{name: z, accelerator: tpu, torch: 2.8.0, zephyr: [1.0.0, 2.0.0]}]"
    project.write(stacks, pairs="[{trainer: '*', server: '*1.0.0'}]")
    write(project.folder / "device.py", DEVICE)
    write(project.folder / "framework.py", FRAMEWORK)

    leases, cells = json.loads(run_script(project, SCRIPT))
    same, mixed = (cells[f"z-zephyr{version}+z-zephyr1.0.0"] for version in ("1.0.0", "2.0.0"))
    assert leases == [2, 2]
    assert (same["verdict"], mixed["verdict"]) == ("partial", "fail")
    assert same["probes"][0]["detail"].startswith("tccl from 5 to 4")
    assert "the trainer speaks 2.0.0" in mixed["detail"]
    assert (same["hardware"]["accelerator"], same["sides"]["server"]["runtime"]) == ("tpu", "queue")
    assert cells["z-zephyr2.0.0"]["versions"]["zephyr"] == "2.0.0"


COMMANDS = """
    import contextlib, io, json
    import stackshake as api
    from stackshake.cli import run

    api.register_framework(api.Framework(component=api.Component(key="zephyr", module="zephyr", axis=99)))
    answers = {}
    for arguments in (
        ["check", "zephyr 1.0.0 vllm 0.11.0", "--offline"],
        ["explain", "It hangs since I installed Zephyr 1.0.0 beside vLLM 0.11.0."],
        ["plan"],
        ["upgrade", "zephyr", "-r", "requirements.txt"],
    ):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            run([*arguments, "--json"])
        answers[arguments[0]] = json.loads(output.getvalue())
    print(json.dumps(answers))
"""


def test_the_commands_know_a_framework_that_was_added(project):
    for version in ("1.0.0", "2.0.0"):
        project.index.add("zephyr", version)
    project.write("[{name: z, torch: 2.8.0, zephyr: 1.0.0}]")
    write(project.folder / "requirements.txt", "zephyr==1.0.0\n")
    answers = json.loads(run_script(project, COMMANDS))
    assert (answers["check"]["answer"], answers["check"]["no_data"][0]["package"]) == ("unknown", "zephyr")
    assert answers["explain"]["versions"]["zephyr"]["value"] == "1.0.0"
    assert answers["plan"]["stacks"][0]["versions"]["zephyr"] == "1.0.0"
    assert answers["upgrade"]["changes"] == {"zephyr": {"from": "1.0.0", "to": "2.0.0"}}


def test_the_manual_names_the_whole_api_and_its_example_runs(project):
    manual = (ROOT / "docs/development.md").read_text()
    assert set(stackshake.__all__) <= set(re.findall(r"`(\w+)", manual))
    assert all(callable(getattr(stackshake, name)) for name in stackshake.__all__)
    project.write("[{name: a, torch: 2.8.0}]", pairs="all")
    assert run_script(project, manual.split("```python\n")[1].split("```")[0]).startswith("a fail ['")
