"""The command line. A command's module, and the stages that it imports, load only when it is run."""

import errno
import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from stackshake import __version__
from stackshake.cli.streams import prepare_streams
from stackshake.errors import InputError, StackshakeError

# Command name: its line in --help. The code is the function `command` in the module of that name here.
COMMANDS = {
    "init": "Write a starter matrix.yaml and noxfile.py.",
    "check": "Say whether versions work together, with no build. Offline.",
    "upgrade": "Find the least change that lets a package move, and rewrite the pins.",
    "hang": "Say why a running job hangs: who waits for whom, and where.",
    "plan": "List the stacks and pairs of a matrix file. Offline.",
    "lock": "Pin every package of each stack, with hashes.",
    "render": "Write one Docker build folder for each stack.",
    "base": "Pull or bootstrap a base image.",
    "matrix": "Lock, build, probe and record each stack and pair.",
    "push": "Push the image that was probed, labelled with its lock and verdict.",
    "doctor": "Probe an environment that exists, and print its version string.",
    "drill": "Cause known faults on purpose, and show that the probes name them.",
    "hardware": "Run all that this machine's cards allow, and write one file to attach to a report.",
    "explain": "Read versions and failures from a bug report. Offline.",
    "repro": "Rebuild and probe the environment of a bug report.",
    "publish": "Write the compatibility table as a site, Markdown, JSON and badges.",
    "diff": "Gate an upgrade: compare two runs, or two stacks of one run.",
    "merge": "Join the results of shards and runners.",
    "fleet": "Turn a matrix file into GitHub Actions jobs.",
    "bisect": "Find the release of a package at which a stack or pair turns.",
    "clean": "Remove the images, containers and caches that stackshake made.",
}


def main() -> NoReturn:
    prepare_streams()
    try:
        code = run(sys.argv[1:])
    except Exception:  # Python's own exit code, 1, would say that a stack fails
        sys.excepthook(*sys.exc_info())
        code = 3
    gc.freeze()  # the collections at exit take a tenth of a short command's time
    sys.exit(code)


def run(arguments: Sequence[str]) -> int:
    """Run one command and return its exit code. Call it from the main thread."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = _dispatch(list(arguments))
        sys.stdout.flush()
        return code
    except StackshakeError as error:
        return _report(str(error), error.exit_code)
    except KeyboardInterrupt:
        return _report("interrupted", 130)
    except OSError as error:
        bad_path = error.errno in (
            errno.ENOENT,
            errno.ENOTDIR,
            errno.EISDIR,
            errno.EEXIST,
            errno.ENAMETOOLONG,
        )
        place = f"{error.filename}: " if error.filename else ""
        return _report(f"{place}{error.strerror or error}", 2 if bad_path else 3)
    finally:
        signal.signal(signal.SIGTERM, previous)


def _dispatch(arguments: list[str]) -> int:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help"):
        rows = "".join(f"  {command:<10}{summary}\n" for command, summary in COMMANDS.items())
        print(
            f"Usage: stackshake COMMAND [ARGS]...\n\nCommands:\n{rows}\nstackshake COMMAND --help says more."
        )
        return 0 if arguments else 2
    if name == "--version":
        print(f"stackshake {__version__}")
        return 0
    if name not in COMMANDS:
        from stackshake.util.text import did_you_mean

        raise InputError(f"no command {name!r}{did_you_mean(name, COMMANDS)}")
    if name == "check":
        from stackshake.cli.check_run import run_usual

        if (code := run_usual(arguments[1:])) is not None:
            return code

    import typer

    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command()(importlib.import_module(f"{__name__}.{name}").command)
    try:
        typer.main.get_command(app).main(arguments[1:], prog_name=f"stackshake {name}")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _report(message: str, code: int) -> int:
    from stackshake.util.redact import redact

    print(f"stackshake: {redact(message)}", file=sys.stderr)
    return code
