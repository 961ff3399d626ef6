"""The parser of one command, made by typer from the signature of its function."""

import importlib
from typing import Any

import typer
from typer.core import TyperCommand


class _PlainHelp(TyperCommand):
    """A command whose help names each argument by its metavar, without its Python type."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(str(argument.metavar) for argument in self._of_kind("argument", ctx))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(argument.metavar, argument.help) for argument in self._of_kind("argument", ctx)]
        options = [option.get_help_record(ctx) for option in self._of_kind("option", ctx)]
        for title, rows in (("Arguments", arguments), ("Options", list(filter(None, options)))):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _of_kind(self, kind: str, ctx: Any) -> list[Any]:
        return [parameter for parameter in self.get_params(ctx) if parameter.param_type_name == kind]


def parser_of(name: str) -> Any:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.command(cls=_PlainHelp)(importlib.import_module(f"stackshake.cli.{name}").command)
    return typer.main.get_command(app)
