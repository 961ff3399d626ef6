"""Reading calls into a made-up engine."""

import textwrap

import pytest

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
def findings(read_code):
    """Gives what is found in a function with this body: each problem, and if it is only possible."""

    def read(body, top=""):
        head = f"import inspect, random, motor\nfrom motor import *\n{top}\ndef run(setting):\n"
        code = head + textwrap.indent(body, "    ") + "\nrun(random.choice(SETTINGS))"
        problems = read_code({"motor/__init__.py": ENGINE}, code).problems
        return [(f"{problem.symbol} {problem.message}".strip(), not problem.certain) for problem in problems]

    return read


def test_a_keyword_is_followed_to_the_class_that_refuses_it(findings):
    assert findings("LLM('m', seed=1, mode='x')") == [("motor.LLM(mode) takes no keyword mode", False)]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("more = {'seed': 1}\nmore['mode'] = 2\nArgs(**more)", "no keyword mode"),
        ("more = dict(seed=1)\nmore.update(mode=2)\nArgs(**more)", "no keyword mode"),
        ("engine = LLM('m')\nengine.sleep(tags=[])", "LLM.sleep(tags) takes no keyword tags"),
        ("LLM()", "needs the argument model"),
        ("Args('m', 1, 2)", "takes 2 positional arguments, not 3"),
        ("from motor import Gone", "motor.Gone"),
        ("import motor.gone", "motor.gone"),
        ("motor.gone()", "motor.gone"),
        ("if motor.__version__ >= '2':\n    Args(mode=1)", "no keyword mode"),
        ("if not setting:\n    raise ValueError\nArgs(mode=1)", "no keyword mode"),
        ("kind = AsyncArgs if setting else Args\nkind(mode=1)", "no keyword mode"),
        ("try:\n    from motor import Old\nexcept ImportError:\n    from motor import New", "motor.New"),
        ("try:\n    Args(mode=1)\nexcept OSError:\n    pass", "no keyword mode"),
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
    ],
)
def test_what_depends_on_a_setting_has_its_condition(findings, body):
    assert [conditional for _, conditional in findings(body)] == [True]


def test_the_callers_own_functions_are_followed(findings):
    [(sentence, _)] = findings("helper()", top="def helper():\n    Args(mode=1)")
    assert "no keyword mode" in sentence


def test_an_import_that_the_module_swallowed_is_found_where_it_is_used(findings):
    top = "try:\n    from motor import open_port\nexcept ImportError:\n    pass"
    [(sentence, conditional)] = findings("open_port()", top)
    assert ("motor.open_port" in sentence, conditional) == (True, False)
