"""Store the answers of `check` for the page, after a change to checking/, an index or docs/results."""

import gzip
import json

from stackshake.checking.records import Records, bundled_cells
from stackshake.site.answers import STORED, Answers, ask
from stackshake.site.questions import GRIDS


def main() -> None:
    answers, records = Answers.blank(bundled_cells()), Records(bundled_cells())
    questions = [(grid, point) for grid in GRIDS for point in grid.points()]
    for grid, point in questions:
        answers.put(grid, point, ask(grid, point, records))
    text = json.dumps(answers.data, ensure_ascii=False, separators=(",", ":")).encode()
    STORED.write_bytes(gzip.compress(text, mtime=0))
    print(f"{STORED}: {len(questions)} answers, {len(text) // 1024} KiB in a page")


if __name__ == "__main__":
    main()
