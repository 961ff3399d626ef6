"""The `check` command."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli import options
from stackshake.cli.output.check import print_reply
from stackshake.cli.output.pull_request import FORMATS
from stackshake.questions.read import CheckArguments
from stackshake.questions.reply import reply_to


class Format(str, Enum):
    """What `--format` takes."""

    text = "text"
    json = "json"
    github = "github"
    markdown = "markdown"
    sarif = "sarif"


def command(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUT]...",
            help="Versions such as trl==0.23.1 vllm==0.12.0, an environment file, a project's folder,"
            " a report, or - for stdin. By default, the active environment.",
            show_default=False,
        ),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Check the packages of this interpreter.")
    ] = None,
    code: options.Code = None,
    extra: options.Extras = None,
    group: options.Groups = None,
    driver: options.Driver = None,
    server: Annotated[
        str | None, typer.Option(metavar="INPUT", help="The server's. The first INPUT is then the trainer's.")
    ] = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="Results of your own, beside those that ship. Repeatable."),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="REF_OR_INPUT", help="Only findings that this git revision or input lacks count."
        ),
    ] = None,
    ignore: options.Ignores = None,
    offline: Annotated[bool, typer.Option("--offline", help="Ask no package index.")] = False,
    output: Annotated[
        Format, typer.Option("--format", metavar="FORMAT", help="text, json, github, markdown or sarif.")
    ] = Format.text,
    summary: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also append the answer to this file, as Markdown.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Say whether an environment works, by reading its packages' source. Nothing is installed or run.

    Exits 1 if it breaks, and 3 if something that you named could not be judged.

    Example: stackshake check requirements.txt --code src/
    """
    arguments = CheckArguments(
        words=tuple(words or ()),
        server=server,
        python=python,
        code=tuple(code or ()),
        extras=tuple(extra or ()),
        groups=tuple(group or ()),
        driver=driver,
    )
    reply = reply_to(arguments, offline=offline, results=results or (), ignore=ignore or (), base=base)
    if summary:
        with summary.open("a", encoding="utf-8") as file:
            print(FORMATS["markdown"](reply), end="\n\n", file=file)
    raise typer.Exit(print_reply(reply, "json" if as_json else output.value))
