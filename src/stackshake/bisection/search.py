"""The search itself, over any list, with some items that cannot be judged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

Judgement = Literal["good", "bad", "skip"]


@dataclass(frozen=True, kw_only=True)
class Boundary:
    """The two releases between which a stack turns, and those between that could not be judged."""

    good: str
    bad: str
    between: tuple[str, ...]  # skipped, so any of them may be where it turns


def search(releases: Sequence[str], judge: Callable[[str], Judgement]) -> Boundary:
    """The first of `releases` is known to be good and the last to be bad. None is judged twice."""
    good, bad, skipped = 0, len(releases) - 1, set[int]()
    while untried := [place for place in range(good + 1, bad) if place not in skipped]:
        middle = untried[len(untried) // 2]
        judgement = judge(releases[middle])
        if judgement == "good":
            good = middle
        elif judgement == "bad":
            bad = middle
        else:
            skipped.add(middle)
    return Boundary(good=releases[good], bad=releases[bad], between=tuple(releases[good + 1 : bad]))
