"""Noticing the errors that the mocks cause, even those that a framework catches and hides.

A client that hides one may go on to wait for ever, which on a GPU it would not.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from inside.protocol import blame, output


def watch(framework: str, report: Callable[[output.Error], None]) -> None:
    """Report each such error that reaches vLLM or this package, in this thread or in one that starts later.

    Libraries such as transformers catch these errors in healthy runs, as their way to look for a GPU.
    """

    def trace(frame: FrameType, event: str, argument: Any) -> Any:
        if event == "call":
            if str(frame.f_globals.get("__name__")).partition(".")[0] not in (framework, "vllm"):
                return None
            frame.f_trace_lines = False
        # `hasattr` asks by way of an error in `__getattr__`, and any other caller sees that error too.
        elif event == "exception" and frame.f_code.co_name != "__getattr__":
            _, raised, traceback = argument
            if isinstance(raised, (AssertionError, AttributeError, RuntimeError, TypeError)):
                error = output.of_traceback(raised, traceback)
                if blame.comes_of_mocks(error):
                    report(error)
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
