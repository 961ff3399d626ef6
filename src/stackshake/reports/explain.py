"""The `explain` command without its argument parser, which is as slow to load as a report is to read."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from stackshake.reports.reading import read_report
from stackshake.reports.show import print_known, print_reading


def explain(report: str, results: Sequence[Path] = (), as_json: bool = False) -> None:
    reading = read_report(report)
    known = None
    if results:
        from stackshake.reports.known import known_results
        from stackshake.results.store import load_results

        loaded = load_results(results)
        for damaged in loaded.damaged:
            print(f"stackshake: skipped {damaged}", file=sys.stderr)
        known = known_results(reading, loaded.cells)
    if as_json:
        looked_up = {} if known is None else {"results": [asdict(each) for each in known]}
        print(json.dumps(reading.to_json() | looked_up, indent=1))
        return
    print_reading(reading)
    if known is not None:
        print_known(known)
