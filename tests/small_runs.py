"""Whole runs on stand-in stacks. Their `torch` imports and can do nothing, so each is recorded as `fail`."""

import json
import os
import subprocess
import sys
import uuid

BASE = "stackshake-base:py3.10"
TORCH = """
import types
__version__ = "{version}"
version = types.SimpleNamespace(cuda=None)
# {unique}
"""


class Project:
    """A user's folder, with an index and a cache of its own."""

    def __init__(self, folder, index, engine=None):
        self.folder, self.index, self.engine = folder, index, engine
        self.results = folder / "results"
        self.env = {**os.environ, **index.env, "STACKSHAKE_CACHE": str(folder / "cache")}
        self.runtime = "docker" if engine else "venv"
        self.python = "3.10" if engine else "{}.{}".format(*sys.version_info)
        if engine and engine.url:
            self.env["DOCKER_HOST"] = engine.url
        self.prefix = []  # what each command is run through
        self._started = []

    def add_torch(self, version, on_import="", megabytes=0, requires=()):
        """Unlike that of any other test, so that no layer is shared by chance."""
        files = {
            "torch/__init__.py": TORCH.format(version=version, unique=uuid.uuid4()) + on_import,
            "torch/version.py": f"__version__ = '{version}'\ncuda = None\n",
            "torch/distributed.py": "",
            "torch/ballast": os.urandom(megabytes * 10**6),
        }
        return self.index.add("torch", version, requires=requires, files=files)

    def write(self, stacks, pairs="none", more=""):
        text = f"defaults: {{python: {self.python}}}\nstacks: {stacks}\npairs: {pairs}\n{more}"
        (self.folder / "matrix.yaml").write_text(text)

    def start(self, *arguments, command="matrix", **options):
        flags = ["--json", "--runtime", self.runtime] if command == "matrix" else []
        process = subprocess.Popen(
            [*self.prefix, sys.executable, "-m", "stackshake", command, *flags, *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self._started.append(process)
        return process

    def run(self, *arguments, **options):
        return Finished(self.start(*arguments, **options))

    def stored(self):
        cells = (json.loads(path.read_text())["cells"][0] for path in self.results.glob("*.json"))
        return {cell["id"]: cell for cell in cells}

    def containers(self, role=None, **options):
        label = f"org.stackshake={role}" if role else "org.stackshake"
        return self.engine.client.containers.list(filters={"label": label}, ignore_removed=True, **options)

    def end(self):
        for process in self._started:
            process.kill()
            process.wait()


class Finished:
    def __init__(self, process):
        self.stdout, self.stderr = process.communicate(timeout=1200)
        self.code = process.returncode
        assert "Traceback" not in self.stderr, self.stderr

    @property
    def cells(self):
        assert self.stdout, self.stderr
        return {cell["id"]: cell for cell in json.loads(self.stdout)["cells"]}

    @property
    def verdicts(self):
        return {name: cell["verdict"] for name, cell in self.cells.items()}


def statuses(cell):
    return {probe["name"]: probe["status"] for probe in cell["probes"]}
