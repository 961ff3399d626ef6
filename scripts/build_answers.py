"""Store the answers of `check` for the page, after a change to checking/, an index or docs/results."""

import functools
import gzip
import json
from concurrent.futures import ProcessPoolExecutor

from stackshake.checking.records import Records, bundled_cells
from stackshake.site.answers import STORED, Answer, Answers, ask
from stackshake.site.questions import SHEETS, Point, Sheet


@functools.cache
def _records() -> Records:
    return Records(bundled_cells())


def _ask(question: tuple[Sheet, Point]) -> Answer:
    return ask(*question, _records())


def main() -> None:
    questions = [(sheet, point) for sheet in SHEETS for point in sheet.points()]
    answers = Answers.blank(bundled_cells())
    with ProcessPoolExecutor() as pool:
        for question, answer in zip(questions, pool.map(_ask, questions, chunksize=500), strict=True):
            answers.put(*question, answer)
    text = json.dumps(answers.data, ensure_ascii=False, separators=(",", ":")).encode()
    STORED.write_bytes(gzip.compress(text, mtime=0))
    print(f"{STORED}: {len(questions)} answers, {len(text) // 1024} KiB in a page")


if __name__ == "__main__":
    main()
