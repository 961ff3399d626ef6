import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def stack_python():
    """A Python with real torch and vLLM."""
    return os.environ["STACKSHAKE_TEST_PYTHON"]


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
