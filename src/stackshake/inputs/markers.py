"""Building environment markers."""

import re
from collections.abc import Collection, Iterable

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from stackshake.inputs.model import marker_holds

ALWAYS = 'python_version >= "0"'
NEVER = 'python_version < "0"'

_EXTRA = re.compile(r"""\bextra *(==|!=) *["']([^"']*)["']""")
_MEMBER = re.compile(r"""["']([^"']*)["'] *(not +in|in) +(extras|dependency_groups)\b""")


def all_of(markers: Iterable[str]) -> str:
    """A marker that holds where all of these do. An empty one always holds."""
    return _joined("and", [marker for marker in markers if marker])


def any_of(markers: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(markers))
    return "" if "" in distinct else _joined("or", distinct)


def settled(marker: str, extras: Collection[str], groups: Collection[str] = ()) -> str:
    """The marker with its tests of extras and dependency groups decided."""

    def extra(test: re.Match[str]) -> str:
        return ALWAYS if (canonicalize_name(test[2]) in extras) == (test[1] == "==") else NEVER

    def member(test: re.Match[str]) -> str:
        chosen = extras if test[3] == "extras" else groups
        return ALWAYS if (canonicalize_name(test[1]) in chosen) == (test[2] == "in") else NEVER

    decided = _MEMBER.sub(member, _EXTRA.sub(extra, marker))
    return "" if decided == ALWAYS else decided


def may_hold(marker: str) -> bool:
    """Whether it is true of any Python on Linux."""
    pythons = [f"3.{minor}" for minor in range(8, 20)]
    return any(marker_holds(marker, python, arch) for python in pythons for arch in ("x86_64", "aarch64"))


def _joined(word: str, markers: list[str]) -> str:
    return str(Marker(f" {word} ".join(f"({marker})" for marker in markers))) if markers else ""
