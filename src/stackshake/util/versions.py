"""Comparing versions as people and tools write them."""

import re
from collections.abc import Callable, Sequence


def numbers(version: str) -> tuple[int, ...]:
    """(2, 8, 0) from 2.8.0.post1+cpu."""
    found = re.match(r"\d{1,9}(?:\.\d{1,9})*", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def predates(version: str, release: str) -> bool:
    """Whether a version is known to be older than a release."""
    # A build from a checkout without tags calls itself 0.1.devN, whatever its age.
    return not re.match(r"0\.[01](\.\d+)?\.dev", version) and () < numbers(version) < numbers(release)


def agree(one: str, other: str) -> bool:
    """Whether one is the other told in less detail: 3.10 and 3.10.12, or 2.4.0 and 2.4.0+cu121."""
    short, long = sorted((one.lower(), other.lower()), key=len)
    rest = long.removeprefix(short)
    if not long.startswith(short) or not rest:
        return not rest
    return rest[0] == "+" or (rest[0] == "." and (rest[1:2].isdigit() or short.count(".") < 2))


def specifier(name: str, version: str) -> str:
    """The requirement for a version as people write it.

    `2.8` means the newest 2.8.x. A local suffix such as +cu126 picks a build, not a release.
    """
    public = version.partition("+")[0]
    if public == "latest":
        return name
    return (
        f"{name}=={public}.*"
        if public.count(".") < 2 and public.replace(".", "").isdigit()
        else f"{name}=={public}"
    )


def first_passing(releases: Sequence[str], passes: Callable[[str], bool]) -> str:
    """The first of these releases that passes, or an empty text. It looks ever further, and then bisects."""
    failing, step = -1, 1
    while failing < len(releases) - 1:
        passing = min(failing + step, len(releases) - 1)
        if passes(releases[passing]):
            while passing - failing > 1:
                middle = (failing + passing) // 2
                if passes(releases[middle]):
                    passing = middle
                else:
                    failing = middle
            return releases[passing]
        failing, step = passing, step * 2
    return ""
