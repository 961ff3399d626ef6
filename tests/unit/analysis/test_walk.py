"""The walk through made-up packages, held against really importing them."""

import subprocess
import sys
import textwrap

import pytest

from stackshake.analysis import flow
from stackshake.analysis.installed import open_site_folders
from stackshake.analysis.run import default_roots, offers

MOTOR = {
    "motor/__init__.py": """
        import importlib, importlib.metadata, importlib.util
        __version__ = "2.0"
        def found(name):
            return importlib.util.find_spec(name) is not None, "N/A"
        def __getattr__(name):
            if name == "Engine":
                return importlib.import_module(".engine", __name__).Engine
            raise AttributeError(name)
    """,
    "motor/engine.py": """
        class Engine:
            def __init__(self, model=""):
                self.model = model
            def start(self):
                return self.sample(1)
            def sample(self, count): ...
        class Options:
            def __init__(self, values):
                self._values = values
            def __getattr__(self, name):
                try:
                    return self._values[name].strip()
                except KeyError:
                    pass
                raise AttributeError(name)
        def open_port(): ...
    """,
    "motor/broken.py": "import absent",
}
LAZY = {
    "lazy/__init__.py": """
        import sys
        from typing import TYPE_CHECKING
        from .loader import Loader
        table = {"fine": ["Fine"], "stale": ["Stale"]}
        if TYPE_CHECKING:
            from .fine import Fine
            from .stale import Stale
        else:
            sys.modules[__name__] = Loader(__name__, __path__, table)
    """,
    "lazy/loader.py": """
        import importlib, types
        class Loader(types.ModuleType):
            def __init__(self, name, path, table):
                super().__init__(name)
                self.__path__, self.table = path, table
            def __getattr__(self, name):
                for module, names in self.table.items():
                    if name in names:
                        return getattr(importlib.import_module("." + module, self.__name__), name)
                raise AttributeError(name)
    """,
    "lazy/fine.py": "class Fine: ...",
    "lazy/stale.py": "from motor import Gone as Stale",
}
VERSION = "from importlib.metadata import version\n"
# What coach/__init__.py holds, and the symbol that fails.
CASES = {
    "a name": ("from motor.engine import Gone", "motor.engine.Gone"),
    "a module": ("import motor.gone", "motor.gone"),
    "an undeclared dependency": ("import motor.broken", "absent"),
    "a base class": ("import motor\nclass Mine(motor.Gone): ...", "motor.Gone"),
    "an annotation": ("import motor\ndef f(x: motor.Gone): ...", "motor.Gone"),
    "a postponed annotation": (
        "from __future__ import annotations\nimport motor\ndef f(x: motor.Gone): ...",
        None,
    ),
    "a module's hook": ("from motor import Engine", None),
    "a lazy name": ("from lazy import Fine", None),
    "a lazy name that is gone": ("from lazy import Gone", "lazy.Gone"),
    "behind a lazy name": ("from lazy import Stale", "motor.Gone"),
    "caught": ("try:\n    import motor.broken\nexcept ImportError:\n    pass", None),
    "not caught": ("try:\n    import motor.broken\nexcept KeyError:\n    pass", "absent"),
    "suppressed": ("import contextlib\nwith contextlib.suppress(ImportError):\n    import absent", None),
    "wrapped": (
        "try:\n    import absent\nexcept Exception as e:\n    raise RuntimeError('no') from e",
        "absent",
    ),
    "caught, then not": (
        "try:\n    import motor.broken\nexcept ImportError:\n    pass\nimport motor.broken",
        "absent",
    ),
    "a flag": (
        "try:\n    import absent\n    HAS = 1\nexcept ImportError:\n    HAS = 0\nif HAS:\n    import absent",
        None,
    ),
    "a helper": ("import motor\nif motor.found('absent')[0]:\n    import absent", None),
    "a helper that now gives a pair": (
        "import motor\nif motor.found('absent'):\n    import absent",
        "absent",
    ),
    "a name that was not imported": ("import motor\nif motor.found('a')[0]:\n    import a\nB = a.B", "coach"),
    "a guard": (
        VERSION + "if int(version('motor').split('.')[0]) < 3:\n    raise RuntimeError('old')",
        "coach",
    ),
    "a guard that is met": (VERSION + "if version('motor') < '2':\n    raise RuntimeError('old')", None),
    "a missing distribution": (VERSION + "for name in ('motor', 'absent'):\n    version(name)", "absent"),
    "patched in": ("import motor\nsetattr(motor, 'Go' + 'ne', 1)\nfrom motor import Gone", None),
    "an alias": ("import sys, motor\nsys.modules['old_motor'] = motor\nimport old_motor", None),
    "an attribute of an instance": ("from motor import Engine\nEngine().gone", "motor.Engine.gone"),
    "served from data": (
        "import os\nfrom motor.engine import Options\nOptions(os.environ).PATH",
        None,
    ),
    "an attribute that is set": ("from motor import Engine\nEngine().model", None),
    "an override": (
        "from motor import Engine\nclass Mine(Engine):\n    def sample(self): ...\nMine().start()",
        "coach.Mine.sample()",
    ),
    "a keyword for a base": (
        "from motor import Engine\nclass Mine(Engine):\n"
        "    def __init__(self): super().__init__(old=1)\nMine()",
        "motor.engine.Engine(old)",
    ),
    "a registry": (
        "KNOWN = {}\ndef add(f):\n    KNOWN[f.__name__] = f\n@add\ndef one(): ...\n"
        "if 'one' not in KNOWN:\n    raise ImportError('one')",
        None,
    ),
    "a loop that stops early": ("for n in ('motor', 'absent'):\n    __import__(n)\n    break", None),
    "a return that cannot be decided": (
        "import time\ndef f():\n    if time.time():\n        return\n    import absent\nf()",
        None,
    ),
    "a variable that is unset": ("import os\nif os.environ.get('COACH_OLD'):\n    import absent", None),
}


def certain(analysis):
    return [problem.symbol for problem in analysis.problems if problem.certain]


@pytest.mark.parametrize(("source", "symbol"), CASES.values(), ids=CASES)
def test_reading_agrees_with_importing(read_code, tmp_path, source, symbol):
    analysis = read_code(MOTOR | LAZY | {"coach/__init__.py": source}, roots=["coach"])
    assert (certain(analysis), analysis.unread) == ([symbol] if symbol else [], ())
    command = [sys.executable, "-SB", "-c", "import coach"]
    real = subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True)
    assert bool(real.returncode) == bool(symbol), real.stderr


def test_a_problem_has_its_place_its_chain_and_the_names_new_home(read_code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = MOTOR | {"coach/__init__.py": "from . import a", "coach/a.py": "\nfrom motor import open_port"}
    [problem] = read_code(files, "import os\nimport coach").problems
    assert (problem.package, problem.provider, problem.file, problem.line) == (
        "coach",
        "motor",
        "coach/a.py",
        2,
    )
    assert problem.reached_from == ("train.py:2", "coach/__init__.py:1")
    assert problem.moved_to == "motor.engine.open_port"


def test_a_guard_in_a_constructor_counts_only_where_it_is_called(read_code):
    guard = "class Trainer:\n    def __init__(self, steps=0):\n        if steps < 0:\n"
    guard += "            raise ValueError('steps')\n        raise ImportError('needs motor>=3.0')"
    files = {"coach/__init__.py": guard}
    assert read_code(files, "from coach import Trainer").problems == ()
    assert read_code(files, "from coach import Trainer\nTrainer(-1)").problems == ()
    [problem] = read_code(files, "from coach import Trainer\nTrainer()").problems
    assert (problem.kind, problem.certain, problem.message) == (
        "guard",
        True,
        "ImportError: needs motor>=3.0",
    )


def test_nothing_is_run(read_code, tmp_path):
    mark = tmp_path / "ran"
    source = f"import pathlib\nopen({str(mark)!r}, 'w')\npathlib.Path({str(mark)!r}).touch()"
    assert read_code({"coach/__init__.py": source}, source + "\nimport coach").modules == 2
    assert not mark.exists()


def test_a_project_is_judged_by_the_files_that_run_in_this_environment(read_code):
    stale = "from motor import Gone"
    project = {
        "train.py": "import pkg.core\nimport motor\nif motor.__version__ < '2':\n    import pkg.old",
        "pkg/__init__.py": "",
        "pkg/core.py": "from motor.engine import Renamed\ndef later():\n    from motor import Late",
        "pkg/old.py": stale,
        "scripts/serve_other.py": f"import other_engine\n{stale}",
        "tests/test_old.py": "from motor import Tested",
        ".venv/lib/thing.py": "from motor import Hidden",
    }
    analysis = read_code(MOTOR, folder=project)
    assert certain(analysis) == ["motor.engine.Renamed"]
    possible = {problem.symbol for problem in analysis.problems if not problem.certain}
    assert possible == {"motor.Gone", "motor.Late", "other_engine"}


def test_what_a_project_requires_counts_though_its_code_never_imports_it(read_code):
    files = {"leftover.py": "from motor import Two"}
    analysis = read_code(MOTOR | files, roots=["leftover"], folder={"train.py": "import motor"})
    assert [(problem.symbol, problem.certain) for problem in analysis.problems] == [("motor.Two", True)]


def test_a_module_that_a_package_finds_by_listing_folders_is_read_with_it(read_code):
    files = {"triton/__init__.py": "", "triton/backends/nvidia/driver.py": "import absent"}
    assert certain(read_code(files, "import triton")) == ["absent"]


def test_each_missing_name_under_one_guard_is_named(read_code):
    code = "import motor\nif motor.found('motor')[0]:\n    from motor import One\n    from motor import Two"
    assert certain(read_code(MOTOR, code)) == ["motor.One", "motor.Two"]


def test_a_named_file_needs_all_that_it_imports(read_code):
    assert certain(read_code(MOTOR, "import absent\nfrom motor import Gone")) == ["motor.Gone", "absent"]


@pytest.mark.parametrize(("accelerator", "expected"), [("ascend", ["vllm.Gone"]), ("cuda", ["acl"])])
def test_a_plugin_is_read_with_the_package_that_loads_it(read_code, accelerator, expected):
    files = {
        "vllm/__init__.py": "",
        "plug/__init__.py": "def register():\n    import acl\n    from vllm import Gone",
        "plug-2.0.dist-info/entry_points.txt": "[vllm.general_plugins]\nplug = plug:register",
    }
    assert certain(read_code(files, "import vllm", accelerator=accelerator)) == expected


def test_a_freeze_starts_from_what_nothing_requires(read_code, tmp_path):
    metadata = "Name: coach\nVersion: 2.0\nRequires-Dist: motor\nRequires-Dist: tool; extra == 'x'"
    read_code(MOTOR | {"coach/__init__.py": "", "tool.py": "", "coach-2.0.dist-info/METADATA": metadata})
    assert default_roots(open_site_folders([tmp_path / "site"])) == ["coach"]


@pytest.mark.parametrize(
    ("symbol", "answer"),
    [
        ("motor.Engine", True),
        ("motor.engine.Engine.start", True),
        ("motor.Engine(model)", True),
        ("motor.Engine(old)", False),
        ("motor.engine.Gone", False),
        ("motor.gone.Engine", False),
        ("other.Engine", False),
    ],
)
def test_what_one_distribution_offers(read_code, tmp_path, symbol, answer):
    read_code(MOTOR)
    assert offers(open_site_folders([tmp_path / "site"]).distribution("motor"), symbol) is answer


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"coach/__init__.py": "x = " + "(" * 500 + ")" * 500}, "cannot parse"),
        ({"coach/__init__.py": "x = 1" + " + 1" * 20_000}, ""),
        ({"coach/__init__.py": "#" * (5 << 20)}, "over the limit of 4 MiB"),
        (
            {"coach/__init__.py": "import coach.m0"}
            | {f"coach/m{n}.py": f"import coach.m{n + 1}" for n in range(160)},
            "chain",
        ),
        ({"coach/__init__.py": "x = 1\n" * 3000}, "steps"),
    ],
    ids=["nested", "long", "huge", "chain", "steps"],
)
def test_past_a_limit_the_answer_is_open(read_code, monkeypatch, files, reason):
    monkeypatch.setattr(flow, "MOST_STEPS", 2000)
    analysis = read_code(files, roots=["coach"])
    assert analysis.problems == ()
    assert reason in analysis.unread[0].reason


def test_endless_code_and_growing_values_end(read_code):
    source = """
        import re
        def again(n):
            return again(n + 1) + again(n + 2)
        again(0)
        class Big: ...
        text, pair, items = "x", (1,), [1]
        for _ in range(500):
            text, pair, items = text + text, (pair, pair), items + items
        "%s %s" % (pair, Big), "{:999999999}".format(1), text * 10**9, 9**9**9, pair == (pair, pair)
        re.match("(a+)+$", "a" * 50 + "b")
        while True:
            pass
    """
    assert certain(
        read_code({"coach/__init__.py": textwrap.dedent(source) + "import absent"}, roots=["coach"])
    ) == ["absent"]


@pytest.mark.parametrize(
    ("code", "helper", "only_imports"),
    [
        ("from engine import LLM\nimport helper", "import engine", True),
        ("from engine import LLM\nLLM()", "", False),
        ("import helper", "import engine\nengine.LLM()", False),
        ("import engine\ndef main(): engine.LLM()", "", False),
    ],
)
def test_whether_a_run_ends_with_its_imports(read_code, tmp_path, code, helper, only_imports):
    (tmp_path / "helper.py").write_text(helper)
    assert read_code({"engine.py": "class LLM: pass"}, code).only_imports is only_imports


@pytest.mark.parametrize(("engine", "broken"), [({}, []), ({"vllm/__init__.py": ""}, ["vllm.LLM"])])
def test_what_a_trainer_does_only_with_its_engine_counts_only_where_that_is_installed(
    read_code, engine, broken
):
    trl = {
        "trl/__init__.py": "",
        "trl/trainer/grpo_trainer.py": "class GRPOTrainer:\n    def __init__(self): pass",
        "trl/generation/vllm_generation.py": """
            import importlib.util
            class VLLMGeneration:
                def _init_vllm(self):
                    if importlib.util.find_spec("vllm") is None:
                        raise ImportError("vLLM is not available")
                    from vllm import LLM
        """,
    }
    problems = read_code(trl | engine, roots=["trl"]).problems
    of_generation = [problem for problem in problems if problem.file.endswith("vllm_generation.py")]
    assert [problem.symbol for problem in of_generation if problem.certain] == broken
