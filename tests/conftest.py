import os
import subprocess
import sys
from pathlib import Path

import pytest

from stackshake.runtimes.choose import venv_runtime


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share an engine stay in one process, as some stop it or empty it."""
    for item in items:
        if item.get_closest_marker("docker"):
            item.add_marker(pytest.mark.xdist_group("engine"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("STACKSHAKE_TEST_SLOW"):
        pytest.skip("slow; set STACKSHAKE_TEST_SLOW=1 to run it")


@pytest.fixture(scope="session")
def stack_python():
    """A Python with real torch and vLLM: the default matrix's oldest, installed by the venv runtime.

    STACKSHAKE_TEST_PYTHON names one that exists instead.
    """
    if given := os.environ.get("STACKSHAKE_TEST_PYTHON"):
        yield given
        return

    from stackshake.locking.indexes import user_indexes
    from stackshake.locking.store import LockStore
    from stackshake.locking.wheel_cache import WheelCache
    from stackshake.matrix.load import load_matrix
    from stackshake.util import resources
    from stackshake.util.progress import Progress

    matrix, progress = load_matrix(resources.MATRIX), Progress()
    stack = next(stack for stack in matrix.stacks if stack.id == "cuda-py3.11-vllm0.8.5.post1")
    runtime = venv_runtime(progress)
    plan = runtime.plan(stack, LockStore(matrix.folder).ensure(stack, runtime.target(stack), progress))
    with runtime.turn():
        runtime.install(plan, [], WheelCache(user_indexes(), progress))
    # The shell may forbid bytecode, without which every test would compile torch again.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    subprocess.run([plan.python, "-c", "from vllm import LLM"], env=env, capture_output=True)
    yield plan.python
    runtime.close()


@pytest.fixture(scope="session")
def stack_with(stack_python):
    """Makes a Python that has these pins, without their dependencies, over the stack of `stack_python`."""
    from filelock import FileLock
    from uv import find_uv_bin

    from stackshake.settings import cache_folder
    from stackshake.util.files import digest

    site_of = "import sysconfig; print(sysconfig.get_path('purelib'))"

    def make(*pins):
        folder = cache_folder("tests") / digest(str(stack_python), pins)[:16]
        python, uv = folder / "bin/python", [find_uv_bin(), "--quiet", "--system-certs"]
        with FileLock(f"{folder}.lock"):
            if not (folder / "complete").exists():
                subprocess.run([*uv, "venv", "--clear", "--python", stack_python, folder], check=True)
                pip = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-compile"]
                subprocess.run([*pip, "--no-deps", *pins], check=True)
                own, base = (
                    subprocess.check_output([each, "-c", site_of], text=True).strip()
                    for each in (python, stack_python)
                )
                Path(own, "base.pth").write_text(base)
                (folder / "complete").touch()
        return str(python)

    return make


@pytest.fixture
def cli(tmp_path):
    """Run the real command in a scratch folder. No input may give a traceback of ours."""

    def run(*arguments, env=None, **options):
        done = subprocess.run(
            [sys.executable, "-m", "stackshake", *map(str, arguments)],
            capture_output=True,
            text=True,
            env={**os.environ, "COLUMNS": "200", **(env or {})},
            **{"cwd": tmp_path, "timeout": 900, **options},
        )
        assert 'stackshake/cli/__init__.py", line' not in done.stderr, done.stderr
        return done

    return run
