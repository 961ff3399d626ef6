"""What an exception from loading a package means: something that the machine lacks, or a mismatch."""

from __future__ import annotations

import contextlib
import importlib
import re
import sys
import traceback
from collections.abc import Iterator

from inside.distributions import is_standard, owner, source_of
from inside.rank import ProbeFailure, Rank, RunnerFault, Skipped

# What healthy packages say where the sandbox has no such thing.
_LACKS = {
    "a driver": (
        r"libcuda\.so|libnvidia-[\w-]+\.so|no NVIDIA driver|NVML Shared Library Not Found|NVMLError"
        r"|driver version is insufficient|cudaErrorInsufficientDriver|Driver Not Loaded|0 active drivers"
        r"|lib(ascend\w*|hccl|atb|acl\w*|opapi)\.so: cannot open|libibverbs\.so[.\d]*: cannot open"
        # vLLM registers its operators only where its kernels have loaded.
        r"|'_OpNamespace' '\w*_C\w*' object has no attribute"
    ),
    "a device": (
        r"No CUDA GPUs are available|no CUDA-capable device|cudaErrorNoDevice|Failed to infer device type"
        r"|Invalid device id|CUDA is not available|No (supported )?accelerator"
    ),
    "a compiler": (
        r"CUDA_HOME|Failed to find C compiler|Ninja is required"
        r"|(find|No such file or directory).{0,80}\bnvcc\b"
        r"|No such file or directory: '(gcc|g\+\+|cc|c\+\+)'"
    ),
    "a display": (
        r"\$DISPLAY|KeyError: 'DISPLAY'|(connect to|open) display|No module named '_?tkinter'"
        r"|lib(E?GL\w*|OpenGL|OSMesa|X\w+|xcb[\w-]*|glib-2\.0|gthread-2\.0|tk[\d.]*)\.so[.\d]*: cannot open"
    ),
}
_LOOK_UPS = ("__getattr__", "__getattribute__", "_get_module")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """From the error that was raised last to the one that began it."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def lack(error: BaseException) -> str:
    """What the machine lacks, if that is all that `error` says: "a driver (libcuda.so)"."""
    for link in _chain(error):
        text = f"{type(link).__name__}: {link}"
        if "undefined symbol" in text and not re.search("undefined symbol: (cu|nvml)[A-Z]", text):
            return ""
        for thing, pattern in _LACKS.items():
            if match := re.search(pattern, text):
                return f"{thing} ({match[0].removesuffix(': cannot open')})"
    return ""


def gone(error: BaseException) -> tuple[str, str] | None:
    """The module, and the dotted name that it no longer has or does not have yet."""
    text = str(error)
    if isinstance(error, ModuleNotFoundError):
        module = error.name or ""
        parent = module.rpartition(".")[0]
        # A missing compiled module is a fault of the build, and a namespace's missing part a missing package.
        source = source_of(parent) if parent and not re.search(r"\._?C\b|_C$", module) else None
        return (parent, module) if source and source.is_file() else None
    if "partially initialized" in text:
        return None
    if isinstance(error, ImportError) and (
        match := re.match(r"cannot import name '(\w+)' from '(.+?)'", text)
    ):
        return match[2], f"{match[2]}.{match[1]}"
    if isinstance(error, AttributeError):
        match = re.match(r"module '?([\w.]+)'? has no attribute '?(\w+)", text)
        if match:
            return match[1], f"{match[1]}.{match[2]}"
    return None


def _frames(error: BaseException) -> list[tuple[str, str]]:
    """The module and function of each frame that `error` passed through, innermost first."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    places = [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in reversed(frames)]
    return [
        place for place in places if not re.match(r"(inside|(_frozen_)?importlib\w*|__main__)\b", place[0])
    ]


def mismatch(error: BaseException) -> str:
    """A sentence with the name that one package needs of another and both their versions, or nothing."""
    # Lazy packages wrap the real error in one of their own.
    for link in reversed(list(_causes(error))):
        frames = _frames(link)
        found = gone(link) or _lost_attribute(link, frames)
        # A package's own look-up hooks raise on behalf of whoever asked.
        user = next((module for module, function in frames if function not in _LOOK_UPS), None)
        if found and user and owner(user) != owner(found[0]):
            return f"{owner(user)} needs {found[1]}, which {owner(found[0])} does not have (in {user})"
    return ""


def _origin(error: BaseException) -> ProbeFailure | None:
    """Any other error of a package's, with the package and module in which it began."""
    first = list(_causes(error))[-1]
    # The worker tells a fault of the machine by the error's type.
    if isinstance(first, (OSError, MemoryError, RunnerFault)) or not (frames := _frames(first)):
        return None
    module = next((module for module, _ in frames if not is_standard(module)), frames[0][0])
    if isinstance(first, ModuleNotFoundError) and first.name:
        sentence = f"{owner(module)} imports {first.name}, which is not installed (in {module})"
        return ProbeFailure("import-error", sentence)
    # Without an id, the host looks the text up among the known failures.
    text = " ".join(str(first).split())
    return ProbeFailure("", f"in {module} of {owner(module)}: {type(first).__name__}: {text}")


def _lost_attribute(error: BaseException, frames: list[tuple[str, str]]) -> tuple[str, str] | None:
    """As `gone`, for an attribute of another package's class or object."""
    match = re.search(r"(\w+)'?(?: object)? has no attribute '?(\w+)", str(error))
    if not (isinstance(error, AttributeError) and match and frames):
        return None
    holder = getattr(error, "obj", None)
    module = (holder if isinstance(holder, type) else type(holder)).__module__
    if frames[0][1] in _LOOK_UPS:
        module = frames[0][0]
    return None if module == "builtins" else (module, f"{match[1]}.{match[2]}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ if error.__cause__ is not error else None


def _unplugged(rank: Rank, error: BaseException) -> str:
    """As `lack`. On CPU, an accelerator's plugins and the vLLM that they patch need not load."""
    plugins = [name for name in rank.accelerator.plugins if name in sys.modules or source_of(name)]
    if not plugins:
        return ""
    for link in _chain(error):
        for module, function in _frames(link):
            if module.partition(".")[0] in (*plugins, "vllm") and function == "<module>":
                return f"a device, without which {module} does not load"
    return ""


@contextlib.contextmanager
def loading(rank: Rank, what: str) -> Iterator[None]:
    """A phase that imports. A lack of the machine's makes the probe `untested`; a lost name is named."""
    with rank.phase(f"import {what}", "import-error"):
        try:
            yield
        except (Exception, SystemExit) as error:
            if missing := lack(error) or _unplugged(rank, error):
                traceback.print_exc()
                raise Skipped(f"{what} needs {missing}") from None
            if sentence := mismatch(error):
                raise ProbeFailure("api-mismatch", sentence) from error
            if failure := _origin(error):
                raise failure from error
            raise


def prepare(rank: Rank) -> None:
    """Call `without_card` of each framework that the process is about to load."""
    for name in rank.arguments["inside"]:
        module = importlib.import_module(f"inside.{name}")
        if hasattr(module, "without_card"):
            with loading(rank, name.rpartition(".")[2]):
                module.without_card()


def load(module: str, name: str = "") -> object:
    """As `from module import name` does it, with the same errors."""
    __import__(module, fromlist=[name] if name else [])
    if not name:
        return sys.modules[module]
    try:
        return getattr(sys.modules[module], name)
    except AttributeError as error:
        if name not in str(error):
            raise
        raise ImportError(f"cannot import name {name!r} from {module!r}", name=module) from None
