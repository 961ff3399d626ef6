"""The `upgrade` command."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.errors import InputError


class UpgradeFormat(str, Enum):
    """What `--format` takes."""

    text = "text"
    json = "json"
    markdown = "markdown"


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TARGET]...",
            help="vllm==0.19.1, or vllm for the newest that works. With none, what breaks is mended.",
            show_default=False,
        ),
    ] = None,
    path: Annotated[
        Path,
        typer.Option(
            "-r", "--requirements", metavar="PATH", help="An environment file or a project's folder."
        ),
    ] = Path(),
    code: options.Code = None,
    extra: options.Extras = None,
    group: options.Groups = None,
    driver: options.Driver = None,
    hold: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Keep this package where it is. Repeatable.")
    ] = None,
    ignore: options.Ignores = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF", help="Keep the pins that changed since this revision, and mend the rest."
        ),
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Change the files: all of them, or none.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Build and probe the old and the new set, and ask the gate.")
    ] = False,
    results: Annotated[Path, typer.Option(metavar="DIR", help="For --verify.")] = Path("results/upgrade"),
    runtime: options.RuntimeName = "auto",
    runtime_settings: options.RuntimeSettings = None,
    offline: Annotated[bool, typer.Option("--offline", help="Ask no index, and only suggest a set.")] = False,
    output: Annotated[
        UpgradeFormat, typer.Option("--format", metavar="FORMAT", help="text, json or markdown.")
    ] = UpgradeFormat.text,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Find the least change that lets a package move, and print it as a diff. Nothing is installed or run.

    Exits 1 if there is no working set, and 3 if that could not be told.

    Example: stackshake upgrade vllm==0.19.1 -r requirements.txt --code src/ --write
    """
    from stackshake.cli.output.upgrade import print_proposal
    from stackshake.inputs import rewrite
    from stackshake.questions.read import CheckArguments
    from stackshake.upgrade.model import EXIT_CODES
    from stackshake.upgrade.run import propose
    from stackshake.util.progress import Progress

    if offline and (write or verify):
        raise InputError(
            "--offline gives a set that was not resolved, so it goes with neither --write nor --verify"
        )
    arguments = CheckArguments(
        words=(str(path),),
        code=tuple(code or ()),
        extras=tuple(extra or ()),
        groups=tuple(group or ()),
        driver=driver,
    )
    progress = Progress()
    proposal = propose(
        arguments, targets or (), progress, hold=hold or (), ignore=ignore or (), base=base, offline=offline
    )
    upgrade, comparison = proposal.upgrade, None
    exit_code = EXIT_CODES[upgrade.answer]
    is_usable = bool(upgrade.changes) and upgrade.is_resolved
    if verify and is_usable:
        from stackshake.cli.common import run_options
        from stackshake.results import diff
        from stackshake.runtimes.choose import RuntimeOptions
        from stackshake.upgrade.verify import verify_upgrade

        where = RuntimeOptions(runtime=runtime, settings=options.parse_settings(runtime_settings))
        settings = run_options(results, False, None, None, None, None, ("stackshake", "matrix"))
        comparison = verify_upgrade(proposal.setup, upgrade, where, settings, progress)
        is_usable = diff.EXIT_CODES[comparison.decision] == 0
        exit_code = diff.EXIT_CODES[comparison.decision] or exit_code
    is_written = False
    try:
        if write and is_usable:
            rewrite.write(proposal.rewrite)
            is_written = True
    finally:
        print_proposal(proposal, comparison, is_written, "json" if as_json else output.value)
    raise typer.Exit(exit_code)
