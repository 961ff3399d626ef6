"""Reading a framework's calls into its engine, on a made-up framework and engine."""

import importlib
import sys
import textwrap

import pytest

from stackshake.util.resources import PROBES
from stand_ins import write

ENGINE = """
import dataclasses
__version__ = "2.0"

@dataclasses.dataclass
class Args:
    model: str = ""
    seed: int = 0

class AsyncArgs(Args):
    def __init__(self, model="", quiet=False): pass

class LLM:
    def __init__(self, model, **rest):
        rest.pop("legacy", None)
        Args(model=model, **rest)

    def sleep(self, level=1): pass

def anything(**rest): pass
"""


@pytest.fixture
def findings(tmp_path, monkeypatch):
    """Gives what is found in a function with this body: each sentence, and whether it has a condition."""
    monkeypatch.syspath_prepend(PROBES)
    calls = importlib.import_module("inside.checks.calls")
    caches = (calls._tree, calls.functions, calls._mentions, sys.modules["inside.distributions"].installed)

    def read(body, top=""):
        write(tmp_path / "motor/__init__.py", ENGINE)
        write(tmp_path / "motor-2.0.dist-info/METADATA", "Name: motor\nVersion: 2.0\n")
        write(tmp_path / "coach-1.0.dist-info/METADATA", "Name: coach\nVersion: 1.0\n")
        head = f"import inspect, motor\nfrom motor import *\n{top}\ndef run(setting):\n"
        write(tmp_path / "coach.py", head + textwrap.indent(body, "    "))
        monkeypatch.syspath_prepend(tmp_path)
        for cache in caches:
            cache.cache_clear()
        importlib.import_module("coach")
        reader = calls.Reader("coach", "motor")
        reader.read("coach", *calls.functions("coach", "run"))
        return [(each.sentence, bool(each.condition)) for each in reader.findings]

    yield read
    for name in ("coach", "motor"):
        sys.modules.pop(name, None)
    for cache in caches:
        cache.cache_clear()


def test_a_keyword_is_followed_to_the_class_that_refuses_it(findings):
    sentence = "coach 1.0 calls LLM, which in motor 2.0 takes no keyword mode (in coach, line 5)"
    assert findings("LLM('m', seed=1, mode='x')") == [(sentence, False)]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("more = {'seed': 1}\nmore['mode'] = 2\nArgs(**more)", "no keyword mode"),
        ("more = dict(seed=1)\nmore.update(mode=2)\nArgs(**more)", "no keyword mode"),
        ("engine = LLM('m')\nengine.sleep(tags=[])", "LLM.sleep, which in motor 2.0 takes no keyword tags"),
        ("LLM()", "needs the argument model"),
        ("Args('m', 1, 2)", "takes 2 positional arguments, not 3"),
        ("from motor import Gone", "needs motor.Gone, which motor 2.0 does not have"),
        ("import motor.gone", "needs motor.gone,"),
        ("motor.gone()", "needs motor.gone,"),
        ("if motor.__version__ >= '2':\n    Args(mode=1)", "no keyword mode"),
        ("if not setting:\n    raise ValueError\nArgs(mode=1)", "no keyword mode"),
        ("kind = AsyncArgs if setting else Args\nkind(mode=1)", "no keyword mode"),
        ("try:\n    from motor import Old\nexcept ImportError:\n    from motor import New", "motor.New"),
        ("try:\n    Args(mode=1)\nexcept OSError:\n    pass", "no keyword mode"),
        ("@setting.post('/')\ndef route():\n    Args(mode=1)", "no keyword mode"),
    ],
)
def test_what_every_run_meets_is_found(findings, body, said):
    [(sentence, conditional)] = findings(body)
    assert said in sentence
    assert not conditional


@pytest.mark.parametrize(
    "body",
    [
        "LLM('m', seed=1, legacy=True)",
        "anything(mode=1)",
        "if motor.__version__ < '2':\n    Args(mode=1)",
        "if motor.__version__ >= '2':\n    return\nArgs(mode=1)",
        "if 'mode' in inspect.signature(Args).parameters:\n    Args(mode=1)",
        "if hasattr(motor, 'gone'):\n    motor.gone()",
        "try:\n    from motor import Old\nexcept ImportError:\n    from motor import LLM",
        "try:\n    Args(mode=1)\nexcept TypeError:\n    Args()",
        "more = {'mode': 1}\nmore.pop('mode')\nArgs(**more)",
        "more = {'mode': 1}\ndel more['mode']\nArgs(**more)",
        "more = {'mode': 1}\nsetting.clean(more)\nArgs(**more)",
        "more = {}\nif setting:\n    more['mode'] = 1\nArgs(**more)",
        "kind = AsyncArgs if setting else Args\nkind(quiet=True)",
        "motor.gone = print\nmotor.gone()",
    ],
)
def test_code_that_allows_for_the_release_has_no_finding(findings, body):
    assert findings(body) == []


@pytest.mark.parametrize(
    "body",
    [
        "if setting.colocate:\n    Args(mode=1)",
        "if setting.remote:\n    return\nArgs(mode=1)",
        "def unused():\n    Args(mode=1)",
    ],
)
def test_what_depends_on_a_setting_has_its_condition(findings, body):
    assert [conditional for _, conditional in findings(body)] == [True]


def test_the_frameworks_own_functions_are_followed(findings):
    [(sentence, _)] = findings("helper()", top="def helper():\n    Args(mode=1)")
    assert "no keyword mode (in coach, line 4)" in sentence


def test_an_import_that_the_module_swallowed_is_found_where_it_is_used(findings):
    top = "try:\n    from motor import open_port\nexcept ImportError:\n    pass"
    [(sentence, conditional)] = findings("open_port()", top)
    assert ("needs motor.open_port" in sentence, conditional) == (True, False)
