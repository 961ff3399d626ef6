"""A matrix file with the keys that release 2 added, and the locks and results that it wrote."""

import json
from pathlib import Path

from stackshake.cli import run
from stackshake.fleet.coverage import cover_matrix
from stackshake.locking.lockfile import read_lock
from stackshake.locking.store import LockStore
from stackshake.matrix.load import load_matrix
from stackshake.results.model import document
from stackshake.results.store import cell_path, load_results
from stackshake.util.resources import RESULTS

RELEASE = Path(__file__).parent / "release-2"


def identities():
    matrix = load_matrix(RELEASE / "matrix.yaml")
    found = {"pairs": [pair.id for pair in matrix.pairs], "topology": matrix.topology}
    for stack in matrix.stacks:
        lock = LockStore(RELEASE).find(stack, "x86_64")
        found[stack.id] = {"entry": stack.entry(), "lock": lock and lock.hash}
    return found


def lost(new, old, place=""):
    """The places at which `new` lacks a value of `old`."""
    if isinstance(old, dict):
        return [gap for key, value in old.items() for gap in lost(new.get(key), value, f"{place}.{key}")]
    if isinstance(old, list) and len(old) == len(new):
        return [gap for ours, theirs in zip(new, old, strict=True) for gap in lost(ours, theirs, place)]
    return [] if new == old else [place]


def test_ids_entries_and_locks_are_the_same():
    assert identities() == json.loads((RELEASE / "identities.json").read_text())
    locks = list(RELEASE.glob("locks/*"))
    assert len(locks) == 2 and all(read_lock(path).text() == path.read_text() for path in locks)


def test_its_results_and_all_that_ship_open_whole_and_keep_their_files():
    paths = [*RELEASE.glob("results/*.json"), *RESULTS.rglob("[!.]*.json")]
    assert len(paths) > 100
    for path in paths:
        (cell,) = load_results([path]).cells
        assert lost(document([cell]), json.loads(path.read_text())) == [], path
        assert cell_path(path.parent, cell.kind, cell.id, cell.hardware) == path


def test_its_results_still_count_for_their_stacks():
    cells = load_results([RELEASE / "results"]).cells
    coverage = cover_matrix(cells, load_matrix(RELEASE / "matrix.yaml"))
    assert len(coverage.found) == 3 and not coverage.outdated


def test_a_value_that_it_stored_is_not_published(tmp_path):
    assert any("made-up-0002" in path.read_text() for path in RELEASE.glob("results/*.json"))
    assert run(["publish", str(RELEASE / "results"), "--out", str(tmp_path)]) == 0
    assert not any("made-up-0002" in path.read_text() for path in tmp_path.rglob("*.*"))
