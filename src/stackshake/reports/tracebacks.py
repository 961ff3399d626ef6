"""What a report's Python tracebacks show: the first exception, and the packages they pass through."""

import itertools
import re
from collections.abc import Iterable

from stackshake.catalogue.components import COMPONENTS, distribution
from stackshake.reports.text import ReportText

_MOST = 2000
_FRAME = re.compile(r"File \"?([^\s\"]{1,400}\.py)\"?, line \d|(?<!\S)(\S{1,400}\.py):\d{1,5},? in \S")
# A file or module that the error itself names.
_IN_ERROR = re.compile(
    r"(?:Import|OS)Error: (?:(\S{1,400}\.so)[.\d]*:|cannot import name \S{1,100} from '([\w.]{1,200})')"
)
_INSTALLED = re.compile(r"(?:site|dist)-packages/(?:[^/]+\.egg/)?([A-Za-z]\w*)(?!.*-packages/)")
_DISTRIBUTIONS = {
    **{component.module: distribution(key) for key, component in COMPONENTS.items() if component.module},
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
# Packages whose names an error may hold as plain words.
_PLAIN_WORDS = {
    "requests",
    "packaging",
    "attrs",
    "click",
    "rich",
    "wheel",
    "pip",
    "build",
    "regex",
    "decorator",
}
_HARMLESS = re.compile(r"warn|except |raise |\bINFO\b|\bDEBUG\b", re.I)


def first_exception(text: ReportText, wrappers: bool = False) -> int | None:
    """Where the first exception starts that is a process's own fault, or with `wrappers` any exception."""
    for found in itertools.islice(_EXCEPTION.finditer(text.body), _MOST):
        harmless = _HARMLESS.search(text.before(found.start(), 100).rpartition(")")[2])
        # A flattened paste has lost the line's end, so only the start of the message is read.
        message = text.after(found.start(), len(found[0]) + 100).partition(" Traceback")[0]
        if not harmless and (wrappers or not _WRAPPER.search(_EXCEPTION_AFTER.split(message)[0])):
            return found.start()
    return None


def traceback_packages(text: ReportText) -> tuple[str, ...]:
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


def blamed_packages(text: ReportText, names: Iterable[str]) -> list[str]:
    """Those of `names` that a traceback passes through, or that an exception names, if only by a class."""
    in_frames = traceback_packages(text)
    starts = [found.start() for found in itertools.islice(_EXCEPTION.finditer(text.body), 20)]
    errors = " ".join(
        text.after(start, 300) for start in starts if not _HARMLESS.search(text.before(start, 100))
    )

    def is_named(name: str) -> bool:
        # Accelerator is accelerate's, and PeftModel is peft's. A path through a package is a frame's matter.
        stem = "[-_]?".join(map(re.escape, name.split("-")))
        stem = f"{stem[:-1]}(?:e|or)" if name.endswith("ate") else stem
        return bool(re.search(rf"(?<![\w-])(?i:{stem})(?![a-z-]|_[a-z])", errors))

    return [name for name in names if name in in_frames or (is_named(name) and name not in _PLAIN_WORDS)]


def is_own_mistake(text: ReportText, offset: int) -> bool:
    """Whether the wrong name or call at `offset` is a slip in the reporter's own code."""
    error = text.before(offset, 100) + text.after(offset, 300)
    if source := re.search(r"cannot import name .{1,100} from \S+ \((\S+\.py)\)", error):
        return not _module(source[1])
    traceback = text.body[max(0, offset - 20_000) : offset].rpartition("Traceback (most recent")[2]
    paths = [found[1] or found[2] for found in _FRAME.finditer(traceback)]
    if not paths:
        return False
    # A model lacks an attribute when it is of another class than its user takes.
    if paths[-1].endswith("torch/nn/modules/module.py") and "object has no attribute" in error:
        return True
    if _module(paths[-1]) or (paths[-1] != paths[0] and any(map(_module, paths))):
        return False
    # The reporter's script raised it. A package's class or module may still have changed under the script.
    if "Did you mean" in error:
        return True
    module = re.search(r"(?:module|from|named) '(\w+)", error)
    of_a_package = module[1] in _DISTRIBUTIONS or "-packages/" in error if module else False
    return not (of_a_package or re.search(r"[A-Z]\w*\.\w+\(\) got an unexpected|__init__\(\) got an", error))


def _module(path: str) -> str | None:
    """Outside site-packages, only a known package can be told from the reporter's own folders."""
    if installed := _INSTALLED.search(path):
        return installed[1]
    if re.search(r"/lib/python3[.\d]*/", path):
        return None
    # The first: verl/workers/rollout/vllm/ is verl's.
    return next((folder for folder in path.split("/")[:-1] if folder in _DISTRIBUTIONS), None)
