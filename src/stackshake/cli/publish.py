"""The `publish` command."""

from pathlib import Path
from typing import Annotated

import typer

from stackshake.cli.result_inputs import Packages, fail_if_damaged, read_results, warn_of_absent


def command(
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULTS...", help="Results folders, or files saved from --json.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Other files in it are left alone.")],
    title: Annotated[
        str, typer.Option(metavar="TEXT", help="The page's heading.")
    ] = "Which stacks handshake",
    force: Annotated[
        bool,
        typer.Option("--force", help="Replace an index.html or other output that stackshake did not write."),
    ] = False,
    packages: Packages = None,
) -> None:
    """Write the compatibility table as a static site, Markdown, JSON and badges.

    Example: stackshake publish results --out site
    """
    from stackshake.results.merge import current
    from stackshake.site.folder import write_folder
    from stackshake.site.publish import site_files
    from stackshake.util.text import count

    loaded = read_results(results)
    cells = current(loaded.cells)
    warn_of_absent(packages or (), cells)
    write_folder(out, site_files(cells, title, packages or ()), force)
    print(f"Published {count(len(cells), 'cell')}: {out / 'index.html'}")
    fail_if_damaged(loaded)
