"""Results in a terminal: a table of stacks, a grid of pairs, and a line of cause for each failure."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stackshake.catalogue import components
from stackshake.results.model import Cell
from stackshake.util.text import line

# `partial` is never green.
_STYLES = {"pass": "green", "partial": "yellow", "fail": "red", "unbuildable": "red", "error": "magenta"}
_WIDEST_GRID = 16


def print_cells(cells: Sequence[Cell]) -> None:
    console = Console(highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else 200)
    singles = [cell for cell in cells if cell.kind != "pair"]
    if singles:
        _print_table(console, _stacks(singles))
    for accelerator in dict.fromkeys(cell.accelerator for cell in cells if cell.kind == "pair"):
        pairs = [cell for cell in cells if cell.kind == "pair" and cell.accelerator == accelerator]
        if len({cell.server for cell in pairs}) <= _WIDEST_GRID:
            _print_table(console, _grid(pairs))
    for text in _causes(cells):
        console.print(text, soft_wrap=True)
    counts = ", ".join(
        f"{count} {verdict}" for verdict, count in Counter(cell.verdict for cell in cells).items()
    )
    reused = sum(cell.cached for cell in cells)
    console.print(f"{counts or 'no cells'}{f' ({reused} unchanged, not run again)' if reused else ''}")


def _print_table(console: Console, table: Table) -> None:
    """Without the spaces that pad each row to the table's width, which wrap in a narrower log."""
    for segments in console.render_lines(table, pad=False):
        row = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        row.rstrip()
        console.print(row)


def _verdict(cell: Cell) -> Text:
    known = " (known)" if cell.known and cell.verdict != "untested" else ""
    return Text(cell.verdict + known, _STYLES.get(cell.verdict, "dim"))


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    return table


def _stacks(cells: Sequence[Cell]) -> Table:
    table = _table(cells[0].kind, "verdict", "versions", "probes")
    for cell in cells:
        probes = Text()
        for status in ("fail", "pass", "untested"):
            if names := [probe.name for probe in cell.probes if probe.status == status]:
                probes.append("\n" * bool(probes) + f"{status}: ", _STYLES.get(status, "dim"))
                probes.append(line(", ".join(names)))
        versions = ", ".join(
            f"{key} {cell.versions[key]}" for key in components.headline() if key in cell.versions
        )
        table.add_row(Text(line(cell.id)), _verdict(cell), Text(line(versions)), probes)
    return table


def _grid(pairs: Sequence[Cell]) -> Table:
    by_sides = {(cell.trainer, cell.server): cell for cell in pairs}
    names = list(dict.fromkeys(side for cell in pairs for side in (cell.trainer, cell.server)))
    servers = [name for name in names if any(cell.server == name for cell in pairs)]
    table = _table("trainer (row) and server (column)", *(str(names.index(name) + 1) for name in servers))
    for number, trainer in enumerate(names, 1):
        row = [_verdict(cell) if (cell := by_sides.get((trainer, server))) else Text() for server in servers]
        table.add_row(Text(f"{number} {line(trainer or '')}"), *row)
    return table


def _causes(cells: Sequence[Cell]) -> Iterator[Text]:
    """What many cells have in common is said once."""
    common: dict[tuple[str, str], list[str]] = {}
    mended: dict[str, str] = {}
    for cell in cells:
        if cell.verdict in ("fail", "unbuildable"):
            yield Text.assemble(_verdict(cell), f" {line(cell.id)}: {line(cell.detail, 600)}")
            yield from (Text(f"    {advice}", "dim") for advice in _advice(cell))
        elif cell.detail:
            common.setdefault((cell.verdict, cell.detail), []).append(cell.id)
        for prediction in cell.predictions:
            fix = f". Align them with: {prediction.fix}" if prediction.fix else ""
            # Pairs that one entry would mend share a line.
            text = mended.setdefault(
                fix or prediction.detail, f"{prediction.probe} is {prediction.detail}{fix}"
            )
            ids = common.setdefault(("not measured", text), [])
            ids += [cell.id] * (cell.id not in ids[-1:])
        for note in cell.notes:
            common.setdefault(("note", note), []).append(cell.id)
    for (kind, text), ids in sorted(common.items(), key=lambda item: item[0][0]):
        more = f" and {len(ids) - 1} more" * (len(ids) > 1)
        yield Text.assemble((kind, _STYLES.get(kind, "dim")), f" {line(ids[0])}{more}: {line(text, 700)}")


def _advice(cell: Cell) -> Iterator[str]:
    if cell.known:
        return
    if failure := next(
        (probe.failure for probe in cell.probes if probe.status == "fail" and probe.failure), None
    ):
        from stackshake.catalogue.signatures import lookup

        with suppress(KeyError):
            yield f"{failure}: {line(lookup(failure).fix, 600)}"
    if cell.command:
        yield f"again: {line(cell.command, 600)}"
