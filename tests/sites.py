"""What the tests of every runtime share."""

import os
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from stackshake.matrix.model import Stack
from stackshake.runtimes.base import InstallPlan
from stackshake.runtimes.sandbox import Environment


@dataclass(frozen=True)
class Site:
    """A runtime in the contract's tests. Its stack needs only a Python, and has `STACK_ENV`."""

    environment: Environment
    leftovers: Callable[[], list]  # the containers, jobs, pods or folders that its sandboxes still have


STACK_ENV = {"GREETING": "a 'quoted' $word, \"and\" more\nin two lines"}


def bare_plan(python, **keys):
    stack = Stack(id="bare", accelerator="cuda", versions={}, **{"env": STACK_ENV, **keys})
    return InstallPlan(stack=stack, name=keys.get("image", "bare"), python=python)


def lacking(reason):
    """Under .ci/run nothing may be missing."""
    if os.environ.get("STACKSHAKE_TEST_DOCKER") == "required":
        pytest.fail(reason)
    pytest.skip(reason)
