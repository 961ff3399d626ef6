"""From several samples of a thread's stack to what moved between them."""

from collections.abc import Sequence
from itertools import pairwise

from msgspec.structs import replace

from stackshake.hangs.model import Stack, Thread
from stackshake.hangs.spy import ThreadSample


def is_main(sample: ThreadSample, threads: Sequence[ThreadSample]) -> bool:
    """By its name, which a program that never imported `threading` does not have."""
    if sample.name:
        return sample.name == "MainThread"
    return len(threads) == 1 or any(frame.function == "<module>" for frame in sample.stack[-1:])


def merged(history: Sequence[ThreadSample], counted: Thread) -> Thread:
    """The thread `counted`, with the stacks of its samples and the functions whose locals changed."""
    stacks: dict[tuple[tuple[str, str, int], ...], Stack] = {}
    for sample in history:
        places = tuple(frame.place for frame in sample.stack)
        stacks.pop(places, None)
        stacks[places] = sample.stack
    changed = set()
    for earlier, later in pairwise(history):
        # From the outermost frame inwards, for as long as the two are in the same calls.
        for depth in range(1, min(len(earlier.stack), len(later.stack)) + 1):
            if earlier.stack[-depth].function != later.stack[-depth].function:
                break
            if earlier.locals[-depth] != later.locals[-depth]:
                changed.add(later.stack[-depth].function)
    return replace(
        counted,
        name=history[-1].name or counted.name,
        stacks=tuple(stack for stack in stacks.values() if stack),
        changed=tuple(sorted(changed)),
    )
