"""Results in a terminal: a table of stacks, a grid of pairs, and a line of cause for each failure."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from stackshake.results.facts import VERDICTS, prediction_text
from stackshake.results.model import Cell
from stackshake.results.versions import cell_versions, listed, shown_packages
from stackshake.util.progress import wrapped
from stackshake.util.text import line

# `partial` is never green.
_STYLES = {"pass": "green", "partial": "yellow", "fail": "red", "unbuildable": "red", "error": "magenta"}
_WIDEST_GRID = 16
_LONGEST_LIST = 60
_ONE_COLUMN, _TWO_COLUMNS = 24, 70  # the least room for probes alone, and with versions beside them
_CORNER = "trainer (row) and server (column)"
_GAP = 3  # between two columns
_AGAIN = "    again: "


def print_cells(cells: Sequence[Cell], packages: Sequence[str] = ()) -> None:
    """Print the tables of a run.

    `packages` are shown for each stack, beside the versions in which the stacks differ.
    """
    terminal = sys.stdout.isatty()
    console = Console(highlight=False, markup=False, emoji=False, width=None if terminal else 200)
    singles = [cell for cell in cells if cell.kind != "pair"]
    if singles:
        _print_table(console, _stacks(singles, packages, console.width))
    for accelerator in dict.fromkeys(cell.accelerator for cell in cells if cell.kind == "pair"):
        pairs = [cell for cell in cells if cell.kind == "pair" and cell.accelerator == accelerator]
        if table := _pairs(pairs, console.width):
            _print_table(console, table)
    for cell in singles:
        if (side := cell.sides.get("stack")) and side.image_name:
            image = f"image {line(cell.id)}: {line(side.image_name, 400)}"
            console.print(wrapped(image, sys.stdout), soft_wrap=True)
    for text in _causes(cells):
        # A command stays one line, to be copied.
        if terminal and not text.plain.startswith(_AGAIN):
            text.plain = wrapped(text.plain, sys.stdout)  # only its first word has a style of its own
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


def _stacks(cells: Sequence[Cell], asked: Sequence[str], width: int) -> Table:
    shown = shown_packages(cells, asked)
    versions = [[line(item) for item in listed(cell_versions(cell), shown, asked)] for cell in cells]
    # Where little room is left beside the ids, a stack's versions go under its id.
    longest = max(len(cell.id) for cell in cells)
    room = width - longest - max(len(_verdict(cell)) for cell in cells) - 4 * _GAP
    apart = room >= _TWO_COLUMNS
    headings = ["versions", "probes"] if apart else ["probes"]
    table = _table(cells[0].kind, "verdict", *headings)
    for cell, items in zip(cells, versions, strict=True):
        probes = Text()
        for status in ("fail", "pass", "untested"):
            if names := [probe.name for probe in cell.probes if probe.status == status]:
                if probes:
                    probes.append("\n")
                probes.append(f"{status}: ", _STYLES.get(status, "dim"))
                probes.append(line(", ".join(names)))
        name = Text(line(cell.id))
        if apart:
            table.add_row(name, _verdict(cell), Text("\n".join(_filled(items, room // 2))), probes)
        else:
            name.append("".join(f"\n  {row}" for row in _filled(items, max(longest, 36) - 2)), "dim")
            table.add_row(name, _verdict(cell), probes)
    for column in table.columns[:-1]:
        column.no_wrap = room >= _ONE_COLUMN
    return table


def _filled(items: Sequence[str], width: int) -> list[str]:
    """Rows of these items, none of which is broken."""
    rows: list[str] = []
    for item in items:
        if rows and len(rows[-1]) + len(item) + 3 <= width:
            rows[-1] += f", {item}"
        else:
            rows.append(item)
    return [f"{row}," for row in rows[:-1]] + rows[-1:]


def _pairs(pairs: Sequence[Cell], width: int) -> Table | None:
    """The first that fits: a grid with the servers' names, one with their numbers as rows, or a list."""
    by_sides = {(cell.trainer or "", cell.server or ""): cell for cell in pairs}
    trainers, servers = (list(dict.fromkeys(names)) for names in zip(*by_sides, strict=True))
    room = width - max(len(_CORNER), *(len(name) + 3 for name in trainers))
    widest = max(len(_verdict(cell)) for cell in pairs)

    def grid(rows: Sequence[str], columns: Sequence[str], draw: Callable[[Cell], Text]) -> Table:
        table = _table(_CORNER, *map(line, columns))
        for trainer, row in zip(trainers, rows, strict=True):
            found = (by_sides.get((trainer, server)) for server in servers)
            table.add_row(Text(line(row)), *(draw(cell) if cell else Text() for cell in found))
        return table

    if sum(max(widest, len(name)) + _GAP for name in servers) <= room:
        return grid(trainers, servers, _verdict)
    if set(servers) <= set(trainers) and 1 < len(servers) <= _WIDEST_GRID:
        servers.sort(key=trainers.index)
        rows = [f"{number} {name}" for number, name in enumerate(trainers, 1)]
        columns = [str(trainers.index(name) + 1) for name in servers]
        if len(servers) * (widest + _GAP) <= room:
            return grid(rows, columns, _verdict)
        if len(servers) * (max(len(cell.verdict) for cell in pairs) + _GAP) <= room:
            return grid(rows, columns, lambda cell: Text(cell.verdict, _verdict(cell).style))
        table = grid(rows, columns, lambda cell: Text(VERDICTS[cell.verdict][0], _verdict(cell).style))
        table.padding = (0, 0)
        verdicts = dict.fromkeys(cell.verdict for cell in pairs)
        table.caption = ", ".join(f"{VERDICTS[verdict][0]} {verdict}" for verdict in verdicts)
        return table
    if len(pairs) > _LONGEST_LIST:
        return None
    table = _table("trainer", "server", "verdict")
    for (trainer, server), cell in by_sides.items():
        table.add_row(Text(line(trainer)), Text(line(server)), _verdict(cell))
    return table


def _causes(cells: Sequence[Cell]) -> Iterator[Text]:
    """What many cells have in common is said once."""
    common: dict[tuple[str, str], list[str]] = {}
    mended: dict[str, str] = {}
    for cell in cells:
        if cell.verdict in ("fail", "unbuildable"):
            yield Text.assemble(_verdict(cell), f" {line(cell.id)}: {line(cell.detail, 600)}")
            yield from (Text(advice, "dim") for advice in _advice(cell))
        elif cell.detail:
            common.setdefault((cell.verdict, cell.detail), []).append(cell.id)
        for prediction in cell.predictions:
            fix = f". Align them with: {prediction.fix}" if prediction.fix else ""
            # Pairs that one entry would mend share a line.
            text = mended.setdefault(fix or prediction.detail, f"{prediction_text(prediction)}{fix}")
            ids = common.setdefault(("not measured", text), [])
            if cell.id not in ids[-1:]:
                ids.append(cell.id)
        for note in cell.notes:
            common.setdefault(("note", note), []).append(cell.id)
    for (kind, text), ids in sorted(common.items(), key=lambda item: item[0][0]):
        more = f" and {len(ids) - 1} more" if len(ids) > 1 else ""
        yield Text.assemble((kind, _STYLES.get(kind, "dim")), f" {line(ids[0])}{more}: {line(text, 700)}")


def _advice(cell: Cell) -> Iterator[str]:
    if cell.known:
        return
    if failure := next(
        (probe.failure for probe in cell.probes if probe.status == "fail" and probe.failure), None
    ):
        from stackshake.catalogue.signatures import lookup

        with suppress(KeyError):
            yield f"    {failure}: {line(lookup(failure).fix, 600)}"
    if cell.command:
        yield f"{_AGAIN}{line(cell.command, 600)}"
