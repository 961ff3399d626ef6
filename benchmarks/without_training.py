"""stackshake's command line with every probe but `engine` and `rollout`, which training.py measures."""

import sys
from dataclasses import replace
from typing import Any

from stackshake import cli
from stackshake.cli import common
from stackshake.frameworks import probe_names
from stackshake.pipeline.run import RunOptions

_run_options = common.run_options


def _without_training(*arguments: Any) -> RunOptions:
    options = _run_options(*arguments)
    others = tuple(name for name in probe_names() if name not in ("engine", "rollout"))
    return replace(options, probing=replace(options.probing, only=others))


if __name__ == "__main__":
    common.run_options = _without_training  # type: ignore[assignment]
    sys.exit(cli.run(sys.argv[1:]))
