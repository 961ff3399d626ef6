"""What a report's Python tracebacks show: the first exception, and the packages they pass through."""

import itertools
import re

from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.reports.text import Text

_MOST = 2000
_FRAME = re.compile(r"File \"?([^\s\"]{1,400}\.py)\"?, line \d|(?<!\S)(\S{1,400}\.py):\d{1,5},? in \S")
# A file or module that the error itself names.
_IN_ERROR = re.compile(
    r"(?:Import|OS)Error: (?:(\S{1,400}\.so)[.\d]*:|cannot import name \S{1,100} from '([\w.]{1,200})')"
)
_INSTALLED = re.compile(r"(?:site|dist)-packages/(?:[^/]+\.egg/)?([A-Za-z]\w*)(?!.*-packages/)")
_DISTRIBUTIONS = {each.module: distribution(key) for key, each in COMPONENTS.items() if each.module} | {
    "flash_attn_2_cuda": "flash-attn",
    "flash_attn_cuda": "flash-attn",
    "flashinfer": "flashinfer-python",
    "megatron": "megatron-core",
}

_EXCEPTION = re.compile(
    r"(?<![\w.'\"(])(?:\w{1,40}\.){0,6}(?:[A-Z]\w{0,60})?(?:Error|Exception)(?:: (?=\S)|$)", re.M
)
# What a process raises because another one failed, or because it waited for one.
_WRAPPER = re.compile(
    r"time[d ]*out|connect|[nhr]ccl|gloo|socket|broken ?pipe|Dist\w*Error|EOFError|Cancelled"
    r"|ChildFailed|ProcessRaised|ProcessExited|CalledProcess|Ray\w*Error|Actor\w*Error|EngineDead"
    r"|EngineGenerate|\bdied\b|root cause|initialization failed|failed to start|exited unexpectedly"
    r"|Inner error|NPU function error|ACL stream|clients joined|not reachable|^Error",
    re.I,
)
_EXCEPTION_AFTER = re.compile(r" (?=[\w.]{1,80}Error: |\[rank\d)")
_HARMLESS = re.compile(r"warn|except |raise |\bINFO\b|\bDEBUG\b", re.I)


def first_exception(text: Text, wrappers: bool = False) -> int | None:
    """Where the first exception starts that is a process's own fault, or with `wrappers` any exception."""
    for found in itertools.islice(_EXCEPTION.finditer(text.body), _MOST):
        harmless = _HARMLESS.search(text.before(found.start(), 100).rpartition(")")[2])
        # A flattened paste has lost the line's end, so only the start of the message is read.
        message = text.after(found.start(), len(found[0]) + 100).partition(" Traceback")[0]
        if not harmless and (wrappers or not _WRAPPER.search(_EXCEPTION_AFTER.split(message)[0])):
            return found.start()
    return None


def traceback_packages(text: Text) -> tuple[str, ...]:
    """The packages that a report's tracebacks pass through.

    By their names on an index, or else by the name that is imported; in the order of the text.
    """
    matches = [
        found
        for pattern in (_FRAME, _IN_ERROR)
        for found in itertools.islice(pattern.finditer(text.body), _MOST)
    ]
    names = []
    for found in sorted(matches, key=lambda found: found.start()):
        if found.re is _IN_ERROR and found[2]:
            names.append(found[2].partition(".")[0])
        elif module := _module((found[1] or found[2]).replace("\\", "/")):
            names.append(module)
    return tuple(dict.fromkeys(_DISTRIBUTIONS.get(name, distribution(name.lower())) for name in names))


def _module(path: str) -> str | None:
    """Outside site-packages, only a known package can be told from the reporter's own folders."""
    if installed := _INSTALLED.search(path):
        return installed[1]
    if re.search(r"/lib/python3[.\d]*/", path):
        return None
    # The first: verl/workers/rollout/vllm/ is verl's.
    return next((folder for folder in path.split("/")[:-1] if folder in _DISTRIBUTIONS), None)
