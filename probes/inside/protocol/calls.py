"""Calling a function whose parameters differ from release to release."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def call_with(function: Callable[..., Any], **offered: Any) -> Any:
    """Call a function with those of the offered keywords that it takes."""
    taken = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in taken})
