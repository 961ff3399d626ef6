"""Calling a function whose parameters differ from release to release."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any


def call_with(function: Callable[..., Any], **offered: Any) -> Any:
    """It gets those of the keywords that it has."""
    taken = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in taken})
