"""Changes to the text of an environment file: another version for a line, or a further pin beside it."""

import re
from dataclasses import dataclass

from stackshake.inputs.model import RequirementLine
from stackshake.inputs.places import SourceFile, Span

_PIN = re.compile(r"(?P<operator>\s*(?:===?|=)?\s*v?)(?P<release>\d[\w.!]*\w|\d)(?P<local>\+[\w.]+)?\s*")
_BUILD = re.compile(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)")


@dataclass(frozen=True, kw_only=True, order=True)
class Edit:
    """New text for a stretch of a file."""

    start: int
    end: int
    text: str


def applied(text: str, edits: list[Edit]) -> str:
    for edit in sorted(set(edits), reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


def version_edit(source: SourceFile, span: Span, version: str, chosen_build: str) -> Edit:
    """Makes the version text a pin of `version`. A build that the file chooses already stays as it is."""
    written = source.text[span.start : span.end]
    release, _, build = version.partition("+")
    local = f"+{build}" if build and build != chosen_build else ""
    if span.notation == "bare":
        text = release
    elif span.notation == "conda":
        operator, _, pattern = re.split(r"([\w.*]+|$)", written, maxsplit=1)
        # The name of one build is of no use for another release, but a pattern of them is.
        kept = pattern if re.fullmatch(r"[= ][\w.*]*\*[\w.*]*", pattern) else ""
        text = (operator if re.fullmatch(r"\s*==?\s*|\s+", operator) else "=") + release + kept
    elif pin := _PIN.fullmatch(written):
        text = (
            pin["operator"]
            + release
            + (local or (pin["local"] if _BUILD.fullmatch(pin["local"] or "") else ""))
        )
    else:
        text = ("==" if span.notation == "pip" else "") + release + local
    return Edit(start=span.start, end=span.end, text=text)


def removal(source: SourceFile, line: RequirementLine) -> Edit | None:
    """Deletes the line of the file that begins with this requirement. None if it does not end there too."""
    start = source.offset(line.place.line)
    whole = re.compile(
        rf"""(?i)[ \t]*(?:- +)?["']?(?:\S+::)?{_spellings(line.name)}(?![\w.-])[^\r\n]*(?:\r\n?|\n|\Z)"""
    ).match(source.text, start)
    if not whole or whole[0].count("[") != whole[0].count("]") or whole[0].rstrip().endswith("\\"):
        return None
    return Edit(start=start, end=whole.end(), text="")


def appended_pins(source: SourceFile, pins: dict[str, str]) -> Edit:
    """Adds lines at the end of a requirements file."""
    newline, text = _newline(source), source.text
    lead = "" if not text or text.endswith(("\n", "\r")) else newline
    if text.rstrip().endswith("\\"):
        lead += newline
    lines = "".join(f"{name}=={version}{newline}" for name, version in pins.items())
    return Edit(start=len(text), end=len(text), text=lead + lines)


def pins_beside(source: SourceFile, anchor: RequirementLine, pins: dict[str, str], kind: str) -> Edit | None:
    """Adds pins to the list or command that `anchor` stands in. None if that is written in an unusual way."""
    span, start, newline = anchor.place.span, source.offset(anchor.place.line), _newline(source)
    line = re.split(r"[\r\n]", source.text[start:], maxsplit=1)[0]
    if not span:
        return None
    item = re.search(rf"""(?i)(?<![^\s\[,])(["']?){_spellings(anchor.name)}(?![\w.-])""", line)
    operator = "=" if span.notation == "conda" else "=="
    written = [f"{package}{operator}{version}" for package, version in pins.items()]

    def lines_after(texts: list[str]) -> Edit:
        end = start + len(line)
        return Edit(start=end, end=end, text="".join(newline + text for text in texts))

    if span.notation == "poetry":
        if not item or line[: item.start()].strip() or line.count("[") != line.count("]"):
            return None
        indent = line[: item.start()]
        return lines_after([f'{indent}{package} = "{version}"' for package, version in pins.items()])
    if kind == "conda" and (bullet := re.match(r"\s*- +(?!pip:)", line)):
        return lines_after([bullet[0] + text for text in written])
    if not item or re.match(r"(?i)\s*(ARG|ENV)\s|.*\b(echo|printf)\b", line):
        return None
    before, quote = line[: item.start()], item[1]
    if kind == "pyproject" and not before.strip() and re.search(rf"{quote}\s*,\s*(#.*)?$", line):
        return lines_after([f"{before}{quote}{text}{quote}," for text in written])
    if kind != "dockerfile" or (quote and before.rstrip().endswith(",")):
        text = "".join(f"{quote}{text}{quote}, " for text in written)
    elif not before.strip() and not source.text[:start].rstrip().endswith("\\"):  # in a here-document
        return lines_after([before + text for text in written])
    elif quote and not re.match(
        rf"{quote}[^\s{quote}]*( *[<>=!~;][^{quote}]*)?{quote}", line[item.start() :]
    ):
        return None  # the quotes hold more than this requirement
    else:
        text = "".join(f"{text} " for text in written)
    return Edit(start=start + item.start(), end=start + item.start(), text=text)


def _spellings(name: str) -> str:
    """A pattern for the ways to write a normalised name, but for capitals."""
    return "[-_.]+".join(map(re.escape, name.split("-")))


def _newline(source: SourceFile) -> str:
    first = re.search(r"\r\n?|\n", source.text)
    return first[0] if first else "\n"
