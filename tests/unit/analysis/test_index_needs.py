"""The reader behind the index, on made-up wheels: what is a need, and what is none."""

import textwrap

import pytest

from stackshake.analysis.index import clients
from stackshake.analysis.index.needs import Needs
from stackshake.analysis.index.releases import ReleaseFiles, across
from stackshake.analysis.installed import open_site_folders
from stackshake.util.files import write_atomic

ARGUMENTS = "from dataclasses import dataclass\n@dataclass\nclass EngineArgs:\n    model: str\n"
LLM = (
    "from vllm.args import EngineArgs\nclass LLM:\n"
    "    def __init__(self, **rest):\n        EngineArgs(**rest)\n"
)
LAZY = (
    'import importlib\nTABLE = {"LLM": "vllm.llm"}\ndef __getattr__(name):\n    if name in TABLE:\n'
    "        return getattr(importlib.import_module(TABLE[name]), name)\n    raise AttributeError(name)\n"
)
VLLM = {
    "0.9.0": {"__init__": "from vllm.llm import LLM", "args": ARGUMENTS, "params": "class Old: ..."},
    "0.10.0": {
        "__init__": LAZY,
        "args": ARGUMENTS + "    mode: str = ''\n",
        "params": "class Old: ...\nNew = Old",
    },
    "0.11.0": {"__init__": LAZY, "args": ARGUMENTS + "    mode: str = ''\n", "params": "class New: ..."},
}
OLD = {"imports vllm.params.Old": [["0.11.0", "0.11.0"]]}
MODE = {"calls vllm.LLM, which takes no keyword mode": [["0.9.0", "0.9.0"]]}
CASES = {
    "a name that is gone": ("from vllm.params import Old", OLD),
    "an attribute": (
        "import vllm.params\nX = vllm.params.New",
        {"uses vllm.params.New": [["0.9.0", "0.9.0"]]},
    ),
    "through a module of its own": ("from .helper import Old", OLD),
    "served lazily": ("from vllm import LLM", {}),
    "guarded": (
        "try:\n    from vllm.params import Old\nexcept ImportError:\n    from vllm.params import New",
        {},
    ),
    "guarded, with a fallback that fails too": (
        "try:\n    from vllm.params import Newer\nexcept ImportError:\n    from vllm.params import Old",
        OLD,
    ),
    "guarded once, and then not": (
        "try:\n    from . import helper\nexcept ImportError:\n    pass\nfrom .helper import Old",
        OLD,
    ),
    "guarded, with a stand-in": (
        "try:\n    from vllm.params import Old\nexcept ImportError:\n"
        "    Old = make()\ndef llm_worker():\n    Old()",
        {},
    ),
    "in a function that no run calls": ("def other():\n    from vllm.params import Old", {}),
    "in a function that every run calls": ("def llm_worker():\n    from vllm.params import Old", OLD),
    "in a route": (
        "def llm_worker(app):\n    @app.post('/')\n    def route():\n        from vllm.params import Old",
        OLD,
    ),
    "in an inner function": ("def llm_worker():\n    def unused():\n        from vllm.params import Old", {}),
    "under a setting": ("def llm_worker(args):\n    if args.old:\n        from vllm.params import Old", {}),
    "for type checkers": (
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from vllm.params import Old",
        {},
    ),
    "beside an optional package": (
        "try:\n    import peft\n    HAS = True\nexcept ImportError:\n"
        "    HAS = False\nif HAS:\n    from .helper import Old",
        {},
    ),
    "patched in": ("import vllm.params\nvllm.params.Old = object\nfrom vllm.params import Old", {}),
    "under a version": (
        """
        from importlib.metadata import version
        from packaging.version import Version
        def version_below(limit):
            return Version(version("vllm")) < Version(limit)
        if version_below("0.10.0"):
            from vllm.params import Old
        else:
            from vllm.params import New
        """,
        {},
    ),
    "under the wrong version": (
        "import vllm\nfrom packaging import version\n"
        'if version.parse(vllm.__version__) > version.parse("0.9"):\n'
        "    from vllm.params import Old",
        OLD,
    ),
    "refused by version": (
        'import vllm\nif vllm.__version__.startswith("0.9"):\n    raise ValueError',
        {"refuses to be imported": [["0.9.0", "0.9.0"]]},
    ),
    "a keyword that is handed on": (
        "from vllm import LLM\ndef llm_worker():\n    LLM(model='m', mode='x')",
        MODE,
    ),
    "a keyword in a dictionary": (
        "from vllm import LLM\ndef llm_worker():\n    more = {}\n    more['mode'] = 1\n    LLM(**more)",
        MODE,
    ),
    "a keyword that is asked for first": (
        """
        import inspect
        from vllm.args import EngineArgs
        def llm_worker():
            more = {"model": "m"}
            if "mode" in inspect.signature(EngineArgs).parameters:
                more["mode"] = 1
            EngineArgs(**more)
        """,
        {},
    ),
}


@pytest.fixture
def wheel(tmp_path, monkeypatch):
    monkeypatch.setenv("STACKSHAKE_CACHE", str(tmp_path / "cache"))

    def make(key, version, modules, entry_points=""):
        site = tmp_path / f"{key}-{version}"
        files = {f"{key}/{name}.py": textwrap.dedent(text) for name, text in modules.items()}
        files[f"{key}-{version}.dist-info/entry_points.txt"] = entry_points
        for path, text in files.items():
            write_atomic(site / path, text)
        installed = open_site_folders([site]).distribution(key)
        return ReleaseFiles(key, installed)

    return make


def unmet(wheel, trl):
    wheels = {
        "vllm": [
            wheel(
                "vllm",
                version,
                modules | {"llm": LLM, "__init__": f"__version__ = {version!r}\n{modules['__init__']}"},
            )
            for version, modules in VLLM.items()
        ],
        "transformers": [wheel("transformers", "4.50.0", {"__init__": ""})],
    }
    found = Needs(trl, wheels).of_entry_points()
    return {need["what"]: need["unmet"] for need in found}


@pytest.mark.parametrize(("source", "expected"), CASES.values(), ids=CASES)
def test_the_needs_of_a_server(wheel, source, expected):
    server = textwrap.dedent(source) + "\ndef main(): ...\n"
    trl = wheel(
        "trl", "0.20.0", {"scripts/vllm_serve": server, "scripts/helper": "from vllm.params import Old"}
    )
    assert unmet(wheel, trl) == expected


@pytest.mark.parametrize(
    ("group", "done", "expected"),
    [
        ("vllm.general_plugins", "'Mine' in ModelRegistry.get_supported_archs()", OLD),
        ("vllm.general_plugins", "not settings.wanted", {}),
        ("console_scripts", "'Mine' in ModelRegistry.get_supported_archs()", {}),
    ],
)
def test_the_needs_of_a_plugin_that_every_engine_loads(wheel, group, done, expected):
    plugin = f"def register():\n    if {done}:\n        return\n    from vllm.params import Old"
    trl = wheel("trl", "0.20.0", {"plugin": plugin}, f"[{group}]\nmine = trl.plugin:register\n")
    assert unmet(wheel, trl) == expected


def test_the_requests_of_a_client(wheel):
    client = """
    class VLLMClient:
        def __init__(self, url, lora=False):
            body = {"port": 1, "info": {"rank": 0}}
            if lora:
                body["lora"] = True
            answer = self.session.post(f"{url}/init/", json=body).json()
            self.size = answer["size"]
            if "name" in answer:
                self.name = answer["name"]
    """
    releases = {"vllm": [wheel("vllm", "0.9.0", {"__init__": ""})]}
    releases["transformers"] = [wheel("transformers", "4.50.0", {"__init__": ""})]
    [found] = clients.client(wheel("trl", "0.20.0", {"extras/vllm_client": client}), releases)
    request = {"sends": ["info", "info.rank", "port"], "reads": ["size"], "parses": True}
    assert found["requests"] == {"/init/": request}


def test_a_change_between_releases_is_found_with_a_few_readings():
    read = []
    found = across(range(100), lambda number: read.append(number) or 30 <= number < 71, [50])
    assert [number for number in found if found[number]] == list(range(30, 71))
    assert len(read) < 20
