"""Hold `stackshake check` against real runs of combinations that are drawn from across its index.

    python scripts/compare_check.py RUNS.json [--seed 0] [--bands 4] [--each 6] [--band N]... [--work DIR]

vLLM's releases from 0.8 on are cut into bands, and one is drawn from each. On it, a framework, its release
and its transformers are drawn until `--each` have been run, of which half were said to break. Only sets that
resolve are taken, as `check` need not be tested on declared ranges. Recorded results play no part.

A band's stacks are installed from their locks into one environment in turn, which takes about 10 GB.
Each run is added to RUNS.json, so the script can be stopped and started again.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from filelock import FileLock

from stackshake import ProbeOptions, Progress, RunOptions, RuntimeOptions, load_matrix, run_matrix, select
from stackshake.catalogue import api_index
from stackshake.checking.releases import accepts
from stackshake.checking.verdict import check
from stackshake.locking.resolver import uv_program
from stackshake.results.facts import failed_probes
from stackshake.results.model import Cell
from stackshake.util.files import write_atomic
from stackshake.util.versions import predates

FRAMEWORKS = {"trl": "0.16", "ms_swift": "3.4", "verl": "0.4"}
PROBES = ("versions", "imports", "install", "tokenizer", "framework", "protocol")
Run = dict[str, Any]


def draws(rng: random.Random, vllm: str, breaks: bool) -> Iterator[dict[str, str]]:
    """Each framework is as likely as the next, as far as it has such sets."""
    for _ in range(1000):
        key = rng.choice(list(FRAMEWORKS))
        releases = [each for each in api_index.releases(key) if not predates(each, FRAMEWORKS[key])]
        for _ in range(50):
            versions = _completed(rng, {"vllm": vllm, key: rng.choice(releases)})
            found = check(versions).findings
            if bool(found) == breaks and not any(each.basis == "metadata" for each in found):
                yield versions
                break


def _completed(rng: random.Random, versions: dict[str, str]) -> dict[str, str]:
    for key in ("trl", "transformers"):
        requirements = [api_index.releases(each)[version].requires for each, version in versions.items()]
        if key not in versions and (ranges := [each[key] for each in requirements if key in each]):
            known = [version for version, each in api_index.releases(key).items() if not each.withdrawn]
            allowed = [version for version in known if all(accepts(each, version) for each in ranges)]
            versions[key] = rng.choice(allowed or known)
    return versions


def install(versions: dict[str, str], work: Path) -> bool:
    """Make the band's environment hold this stack's lock. False if there is none."""
    shutil.rmtree(work / "locks", ignore_errors=True)
    write_atomic(work / "matrix.yaml", json.dumps({"stacks": [versions]}))
    if subprocess.run([sys.executable, "-m", "stackshake", "lock"], cwd=work).returncode:
        return False
    uv, python = [uv_program(), "--quiet", "--cache-dir", str(work / "uv")], work / "env/bin/python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--python", "3.11", str(work / "env")], check=True)
    (lock,) = (work / "locks").glob("*.txt")
    return not subprocess.run([*uv, "pip", "sync", "--python", str(python), str(lock)]).returncode


def probe(work: Path) -> Cell:
    stack = {"name": "drawn", "interpreter": str(work / "env/bin/python")}
    write_atomic(work / "matrix.yaml", json.dumps({"stacks": [stack], "pairs": "none"}))
    matrix = load_matrix(work / "matrix.yaml")
    probing = ProbeOptions(only=PROBES, deadline=600, import_deadline=1200)
    options = RunOptions(results=work / "results", force=True, probing=probing)
    cells: list[Cell] = run_matrix(
        matrix, select(matrix, ()), RuntimeOptions(runtime="venv"), options, Progress()
    )
    return cells[0]


def run_band(seed: str, vllm: str, each: int, work: Path, file: Path) -> None:
    streams = {breaks: draws(random.Random(f"{seed} {breaks}"), vllm, breaks) for breaks in (True, False)}
    while len(done := [run for run in load(file) if run["versions"]["vllm"] == vllm]) < each:
        breaks = len(done) % 2 == 1
        tried = [run["versions"] for run in done]
        versions = next(one for one in streams[breaks] if one not in tried and install(one, work))
        cell = probe(work)
        if cell.verdict in ("error", "untested"):
            raise SystemExit(f"{versions}: {cell.detail}")
        run = {
            "versions": versions,
            "said_to_break": breaks,
            "failed": {each.name: each.detail for each in failed_probes(cell)},
            "untested": {each.name: each.detail for each in cell.probes if each.status == "untested"},
        }
        print(json.dumps(run), file=sys.stderr)
        with FileLock(Path(tempfile.gettempdir(), "stackshake-compare.lock")):
            write_atomic(file, json.dumps([*load(file), run], indent=1) + "\n")


def load(file: Path) -> list[Run]:
    return json.loads(file.read_text()) if file.exists() else []


def score(title: str, runs: list[Run], said: list[bool]) -> None:
    broken = [breaks for run, breaks in zip(runs, said, strict=True) if run["failed"]]
    alarms = sum(said) - sum(broken)
    print(f"{title}: {len(runs)} runs, {alarms} false alarms, {sum(broken)} of {len(broken)} breaks found")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--bands", type=int, default=4)
    parser.add_argument("--each", type=int, default=6)
    parser.add_argument("--band", type=int, action="append", help="run only this one, counted from 0")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "stackshake-compare"))
    options = parser.parse_args()
    releases = [each for each in api_index.releases("vllm") if not predates(each, "0.8")]
    for band in options.band or range(options.bands):
        start, end = (len(releases) * each // options.bands for each in (band, band + 1))
        seed, work = f"{options.seed} {band}", options.work.resolve() / f"band-{band}"
        run_band(seed, random.Random(seed).choice(releases[start:end]), options.each, work, options.runs)
        shutil.rmtree(work, ignore_errors=True)
    runs = load(options.runs)
    score("when drawn", runs, [run["said_to_break"] for run in runs])
    score("with today's index", runs, [bool(check(run["versions"]).findings) for run in runs])


if __name__ == "__main__":
    main()
