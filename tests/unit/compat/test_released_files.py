"""What users stored with a release opens whole, under the same names and hashes. No file here is edited."""

import json
from pathlib import Path

from stackshake.dockerfiles.render import render
from stackshake.locking.lockfile import read_lock
from stackshake.locking.store import LockStore, request_hash, target_of
from stackshake.matrix.load import load_matrix
from stackshake.pipeline.keys import planned_inputs
from stackshake.results.model import document
from stackshake.results.store import cell_path, load_results
from stackshake.site.publish import site_files

RELEASE = Path(__file__).parent / "release-1"


def identities():
    found = {}
    for name in ("matrix.yaml", "every-key.yaml"):
        matrix = load_matrix(RELEASE / name)
        inputs = {cell: sorted(hashes) for (_, cell), hashes in planned_inputs(matrix).items()}
        for stack in matrix.stacks:
            lock = LockStore(RELEASE).find(stack, "x86_64")
            found[f"{name} {stack.id}"] = {
                "entry": stack.entry(),
                "request": None if stack.image else request_hash(stack, target_of(stack, "x86_64")),
                "lock": lock and lock.hash,
                "inputs": inputs[stack.id],
            }
        found |= {f"{name} {pair.id}": inputs[pair.id] for pair in matrix.pairs}
    site = site_files(load_results([RELEASE / "results"]).cells, "title")
    return found | {"badges": sorted(path for path in site if path.startswith("badges/"))}


def holds(new, old):
    """Whether `new` is `old`, but for fields that were added."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_ids_inputs_lock_hashes_and_badges_are_the_same():
    assert identities() == json.loads((RELEASE / "identities.json").read_text())


def test_a_lock_is_written_back_as_it_was():
    locks = list(RELEASE.glob("locks/*"))
    assert len(locks) == 3 and all(read_lock(path).text() == path.read_text() for path in locks)


def test_a_result_opens_whole_and_keeps_its_file():
    paths = list(RELEASE.glob("results/*"))
    assert len(paths) == 5
    for path in paths:
        (cell,) = load_results([path]).cells
        assert holds(document([cell]), json.loads(path.read_text()))
        assert cell_path(path.parent, cell.kind, cell.id, cell.hardware) == path


def test_a_users_template_gets_the_same_objects():
    stack = load_matrix(RELEASE / "every-key.yaml").stacks[-1]
    dockerfile = render(stack, read_lock(RELEASE / "locks/cuda-py3.10-torch2.2.2.x86_64.txt"))["Dockerfile"]
    assert f"RUN echo {stack.id} 2.8.0 x86_64 NVIDIA's libraries nvidia-cublas-cu12\n" in dockerfile
