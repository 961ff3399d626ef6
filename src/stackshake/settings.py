"""Settings of this machine, from STACKSHAKE_* environment variables."""

import os
import re
from pathlib import Path

from stackshake.errors import InputError

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
GB = 10**9


def setting(name: str) -> str | None:
    return os.environ.get(f"STACKSHAKE_{name}") or None


def cache_folder(*parts: str) -> Path:
    import platformdirs

    folder = Path(setting("CACHE") or platformdirs.user_cache_dir("stackshake"), *parts).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def size_setting(name: str) -> int | None:
    text = setting(name)
    return None if text is None else parse_size(text, f"STACKSHAKE_{name}")


def parse_size(text: str, what: str) -> int:
    found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt]?)(i?)b?", text.strip().lower())
    if not found:
        raise InputError(f"{what}: {text!r} is not a size such as 40GB")
    # A bare number means gigabytes.
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmgt".index(found[2] or "g") + 1))


def show_size(size: float) -> str:
    return f"{size / GB:.1f} GB" if size >= GB else f"{size / 10**6:.0f} MB"
