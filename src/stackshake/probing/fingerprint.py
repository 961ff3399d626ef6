"""The hash of stackshake's own code and data, which is part of every result's reuse key."""

from pathlib import Path

from stackshake.accelerators import ACCELERATORS
from stackshake.frameworks import FRAMEWORKS, built_in
from stackshake.util.files import digest
from stackshake.util.resources import PROBES

# What only reads, shows or chooses results. All else may decide one, so a new package counts by default.
_NO_SAY = frozenset(
    {
        "bisection",
        "bundled",
        "checking",
        "cli",
        "doctor",
        "fleet",
        "hangs",
        "questions",
        "reports",
        "repro",
        "site",
        "starter",
        "upgrade",
    }
)
_PACKAGE = Path(__file__).parents[1]


def code_fingerprint() -> str:
    """Changes with the probes, the catalogue, the runtimes' settings, and whatever has been registered."""
    own = [path for path in _PACKAGE.iterdir() if path.name not in _NO_SAY]
    files = [
        file
        for path in (*own, PROBES)
        for file in (path, *path.rglob("*"))
        if file.suffix in (".py", ".yaml")
    ]
    texts = sorted(file.read_text(encoding="utf-8") for file in files)
    specs = [built_in(accelerator.library) for accelerator in ACCELERATORS.values()]
    return digest(texts, specs, extension_sources())


def extension_sources() -> dict[str, str]:
    """The source of each registered accelerator's and framework's inside half, by its module's name."""
    halves = [(accelerator.inside, accelerator.source) for accelerator in ACCELERATORS.values()]
    others = [(framework.inside, framework.source) for framework in FRAMEWORKS.values()]
    return {name: path.read_text(encoding="utf-8") for name, path in (*halves, *others) if name and path}
