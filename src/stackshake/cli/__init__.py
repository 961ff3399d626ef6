"""The command line. A command's module, and the stages that it imports, load only when it is run."""

import errno
import gc
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from stackshake import __version__
from stackshake.cli.streams import prepare_streams
from stackshake.errors import InputError, StackshakeError

# By job, each command with its line in --help. Its code is the function `command` in the module of its name.
_GROUPS = {
    "Is this environment sound?": {
        "check": "Read its packages' source and say what breaks. Installs nothing.",
        "upgrade": "Find the least change that lets a package move, and rewrite the pins.",
        "doctor": "Run real handshakes in an installed environment, to find hangs early.",
    },
    "May I ship this image?": {
        "init": "Write a starter matrix.yaml and noxfile.py.",
        "plan": "List the stacks and pairs of matrix.yaml.",
        "matrix": "Build each stack, and test it alone and as trainer against server.",
        "diff": "Say go or hold: compare a candidate with production, or two runs.",
        "push": "Push the very image that was tested.",
        "publish": "Write the compatibility table as a site, Markdown, JSON and badges.",
    },
    "What went wrong?": {
        "hang": "Say why a running job hangs: who waits for whom, and where.",
        "explain": "Read the versions and the cause from a log or bug report.",
        "repro": "Rebuild and test the environment of a bug report.",
        "bisect": "Find the release of a package that broke a stack or pair.",
    },
    "Single steps and upkeep": {
        "lock": "Pin every package of each stack, with hashes.",
        "render": "Write one Docker build folder for each stack.",
        "base": "Pull or bootstrap a base image.",
        "fleet": "Split matrix.yaml into GitHub Actions jobs.",
        "merge": "Join the results of several jobs or machines.",
        "drill": "Cause known faults on purpose, and show that the tests name them.",
        "hardware": "Run every test that this machine's GPUs allow, and write a report.",
        "clean": "Remove the images, containers and caches that stackshake made.",
    },
}
COMMANDS = {name: summary for group in _GROUPS.values() for name, summary in group.items()}
_INTRODUCTION = """Usage: stackshake COMMAND [ARGS]...

Find out beforehand whether a stack of torch, vLLM and trainers breaks or hangs.

  stackshake check requirements.txt
  stackshake upgrade vllm -r requirements.txt --write"""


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
        print(_help())
        return 0 if arguments else 2
    if name == "--version":
        print(f"stackshake {__version__}")
        return 0
    if name not in COMMANDS:
        from stackshake.util.text import did_you_mean

        raise InputError(f"no command {name!r}{did_you_mean(name, COMMANDS)}")
    if name == "check" and (code := _check_without_options(arguments[1:])) is not None:
        return code

    from stackshake.cli.parser import parser_of

    try:
        parser_of(name).main(arguments[1:], prog_name=f"stackshake {name}")
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _help() -> str:
    sections = [_INTRODUCTION]
    for title, group in _GROUPS.items():
        sections.append("\n".join([title, *(f"  {name:<10}{summary}" for name, summary in group.items())]))
    return "\n\n".join([*sections, "stackshake COMMAND --help says more."])


def _check_without_options(arguments: list[str]) -> int | None:
    """Run a plain `check` without typer, which takes a third of its time to load. None for any other."""
    words = tuple(word for word in arguments if word not in ("--json", "--offline"))
    if any(word.startswith("-") and word != "-" for word in words):
        return None
    from stackshake.cli.output.check import print_reply
    from stackshake.questions.read import CheckArguments
    from stackshake.questions.reply import reply_to

    reply = reply_to(CheckArguments(words=words), offline="--offline" in arguments)
    return print_reply(reply, "json" if "--json" in arguments else "text")


def _report(message: str, code: int) -> int:
    from stackshake.util.redact import redact

    print(f"stackshake: {redact(message)}", file=sys.stderr)
    return code
