"""Every benchmark, or those named: images, venv, training, scale. docs/benchmarks.md has the method."""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import environment
import images
import scale
import training


def _scale(folder: Path) -> None:
    for measured in scale.measure():
        print(json.dumps(measured, ensure_ascii=False))


PARTS: dict[str, Callable[[Path], None]] = {
    "images": images.measure,
    "venv": environment.measure,
    "training": training.measure,
    "scale": _scale,
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"no benchmark {min(unknown)!r}; there are {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory(prefix="stackshake-bench-") as scratch:
            PARTS[name](Path(scratch))
