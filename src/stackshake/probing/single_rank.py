"""Probes that are made of single processes on CPU, and one result from several of those."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from stackshake.probing.context import FIRST_RUN, ProbeContext
from stackshake.probing.fork_server import ForkServer
from stackshake.probing.job import Job
from stackshake.results.model import ProbeResult
from stackshake.settings import CORES
from stackshake.util.text import line

Item = TypeVar("Item")
Result = TypeVar("Result")
_LOG_LIMIT = 96 * 1024


def run_alone(
    context: ProbeContext,
    side: ForkServer,
    name: str,
    code: str,
    packages: Iterable[str] = (),
    arguments: Mapping[str, object] | None = None,
) -> ProbeResult:
    """Run `code` in a process of its own, which has imported torch and those of `packages` that preload."""
    job = Job(
        probe=code,
        seats=[side.place("stack", packages)],
        deadline=context.options.import_deadline,
        import_deadline=context.options.import_deadline,
        accelerator=side.accelerator,
        arguments=arguments or {},
    )
    return context.attempt(name, job, [side.subject])[0]


def side_by_side(context: ProbeContext, run: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """The result of each item, in their order. A few run at a time, as each may import a gigabyte."""
    with ThreadPoolExecutor(min(max(2, CORES), 4)) as pool:
        try:
            return list(pool.map(run, items))
        except KeyboardInterrupt:
            context.close()  # or leaving the pool would wait for those that still run
            raise


def combined(parts: Sequence[ProbeResult], passed: str) -> ProbeResult:
    """One probe's result from those of its processes: the worst of them. `passed` is the detail of a pass."""
    failed, untested = ([part for part in parts if part.status == status] for status in ("fail", "untested"))
    # A cause that has a name goes before an import that merely failed.
    worst = sorted(failed, key=lambda part: part.failure in (None, "import-error")) or untested
    data = {key: value for part in parts for key, value in part.data.items() if key == FIRST_RUN}
    notes = list(dict.fromkeys(note for part in parts for note in part.data.get("notes", ())))
    return replace(
        (worst or parts)[0],
        detail=line("; ".join(dict.fromkeys(part.detail for part in worst)) if worst else passed, 500),
        seconds=round(sum(part.seconds for part in parts), 3),
        log="\n".join(part.log for part in worst or parts if part.log)[:_LOG_LIMIT],
        flaky=not worst and any(part.flaky for part in parts),
        data=data | ({"notes": notes} if notes else {}),
    )
