"""From the command's argument (a file, `-` or the text itself) to decoded chunks of bounded size."""

import codecs
import difflib
import os
import re
import sys
from collections.abc import Iterator
from typing import BinaryIO

from stackshake.errors import InputError
from stackshake.util.encoding import encoding_of

LIMIT = 1 << 30
CHUNK = 1 << 20
_NOT_TEXT = {
    b"\x1f\x8b": "a gzip archive; pipe it through zcat to `-`",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x89PNG": "an image; ask for the text",
    b"\xff\xd8\xff": "an image; ask for the text",
    b"%PDF-": "a PDF; ask for the text",
}
_EXTENSION = re.compile(r"\.(?:txt|log|md|json|ya?ml|out|err|text|html?|csv|gz|zip|sh)(?:\.\d+)?$", re.I)
# One word that is a report all the same: an image, a wheel, an egg, a traceback's path, or pins.
_ONE_WORD_REPORT = re.compile(r":v?\w|=|\.whl$|\.egg\b|-packages/|[^\x00-\x7f].*\d\.\d")
_VERSION_END = re.compile(r"\.(?:x|dev|post|rc|npu|cpu|empty)$", re.I)


def read_input(argument: str) -> Iterator[str]:
    if argument == "-":
        if sys.stdin is None:
            raise InputError("standard input is closed; pipe the report in, or name its file")
        yield from _decoded(sys.stdin.buffer, "standard input")
    elif os.path.exists(argument):
        if os.path.isdir(argument):
            raise InputError(f"{argument} is a folder; name one report in it")
        if os.path.getsize(argument) > LIMIT:
            raise _too_large(argument)
        try:
            with open(argument, "rb") as stream:
                yield from _decoded(stream, argument)
        except PermissionError as error:
            raise InputError(f"{argument}: {error.strerror}") from None
    elif _names_a_file(argument):
        raise no_such_file(argument)
    else:
        yield argument.encode(errors="replace").decode()


def is_bare_word(argument: str) -> bool:
    """One word that names no file. If nothing can be read from it, it was meant as a file's name."""
    return argument != "-" and len(argument.split()) == 1 and not os.path.exists(argument)


def no_such_file(name: str) -> InputError:
    folder, base = os.path.split(name)
    try:
        near = difflib.get_close_matches(base[:255], os.listdir(folder or "."), n=1, cutoff=0.75)
    except (OSError, ValueError):
        near = []
    hint = f"did you mean {os.path.join(folder, near[0])!r}?" if near else ""
    hint = hint or 'give a file, - for standard input, or text such as "vllm 0.11.0, torch 2.8.0"'
    return InputError(f"no such file: {name[:300]!r}; {hint}")


def _names_a_file(argument: str) -> bool:
    words = argument.split()
    if len(words) != 1:
        short = len(words) <= 5 and "\n" not in argument and not re.search("[,=]|: ", argument)
        return short and bool(_EXTENSION.search(argument))
    if _EXTENSION.search(argument):
        return True
    if _ONE_WORD_REPORT.search(argument):
        return False
    in_folder = re.search(r"^[./~]|\\|^[^\d/]+/", argument)
    return bool(in_folder or (re.search(r"\.[A-Za-z]{1,5}$", argument) and not _VERSION_END.search(argument)))


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {LIMIT >> 30} GiB; cut it down with head -c or tail -c")


def _decoded(stream: BinaryIO, name: str) -> Iterator[str]:
    """Chunks that end at a line's end where they can, else between words."""
    block = stream.read(CHUNK)
    for magic, what in _NOT_TEXT.items():
        if block.startswith(magic):
            raise InputError(f"{name} is {what}")
    decoder = codecs.getincrementaldecoder(encoding_of(block))("replace")
    size, rest = 0, ""
    while block:
        size += len(block)
        if size > LIMIT:
            raise _too_large(name)
        data = rest + decoder.decode(block)
        block = stream.read(CHUNK)
        floor = max(0, len(data) - CHUNK // 8)
        cut = (data.rfind("\n", floor) + 1 or data.rfind(" ", floor) + 1) if block else 0
        data, rest = (data[:cut], data[cut:]) if cut else (data, "")
        yield data
