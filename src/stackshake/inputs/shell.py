"""Shell text split into commands and words, as far as that can be done without running it."""

import fnmatch
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from stackshake.inputs.places import Excerpt

Variables = Mapping[str, Excerpt]

# What a word holds in place of a command's output. A variable with no value stays as ${NAME}.
_OUTPUT = "${...}"
_MAX_WORD = 100_000
_MAX_NESTING = 20
_OPERATOR = re.compile(r"&&|\|\||;;|\|&|[;|&()\n]")
_REDIRECT = re.compile(r"\d?(?:<<<|<<-?|>>|>&|>\||<&|[<>](?!\())|&>>?")
_PLAIN = re.compile(r"[^\s'\"\\$`;|&()<>]+")
_EXPANSION = re.compile(r"(\w+)(:?[-+=?]|##?|%%?|//?)?(.*)", re.DOTALL)


@dataclass(kw_only=True)
class Command:
    """A simple command, with its words still quoted. A bracket is a command of one word."""

    after: str  # the operator before it
    words: list[Excerpt] = field(default_factory=list)
    output: Excerpt | None = None  # the file that it writes to
    appends: bool = False
    document: Excerpt | None = None  # its here-document


def is_unknown(text: str) -> bool:
    """Whether an expanded word holds a value that only a run would tell."""
    return "${" in text


def split_commands(script: Excerpt) -> Iterator[Command]:
    text, at = script.text, 0
    command, finished = Command(after=""), list[Command]()
    documents: list[tuple[Command, str]] = []
    while at < len(text):
        if text[at] in " \t\r" or text.startswith(("\\\n", "\\\r\n"), at):
            at = text.index("\n", at) + 1 if text[at] == "\\" else at + 1
        elif text[at] == "#":
            at = _line_end(text, at)
        elif redirect := _REDIRECT.match(text, at):
            start = _skip_blanks(text, redirect.end())
            at = _word_end(text, start)
            if redirect[0] in ("<<", "<<-"):
                documents.append((command, text[start:at].strip("'\"")))
            elif redirect[0] in (">", ">>", "1>", ">|"):
                command.output, command.appends = script[start:at], redirect[0] == ">>"
        elif operator := _OPERATOR.match(text, at):
            at = operator.end()
            if command.words or command.output:
                finished.append(command)
                command = Command(after=operator[0])
            if operator[0] in "()":
                bracket = script[operator.start() : at]
                finished.append(Command(after="" if operator[0] == ")" else command.after, words=[bracket]))
                command = Command(after="")
            elif operator[0] != "\n":
                command.after = operator[0]
            while operator[0] == "\n" and documents:
                reader, delimiter = documents.pop(0)
                closing = re.compile(rf"(?m)^[ \t]*{re.escape(delimiter)}[ \t\r]*$").search(text, at)
                if closing:
                    reader.document, at = script[at : closing.start()], min(closing.end() + 1, len(text))
        else:
            end = max(_word_end(text, at), at + 1)
            command.words.append(script[at:end])
            at = end
    yield from finished
    if command.words:
        yield command


def split_words(text: Excerpt) -> list[Excerpt]:
    """The words of an instruction such as ENV, in which only quotes and blanks mean anything."""
    pattern = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|\$\{[^}]*\}|\\.|\S)+"""
    return [text[word.start() : word.end()] for word in re.finditer(pattern, text.text)]


def expand(word: Excerpt, variables: Variables) -> Excerpt:
    """The word without its quotes, and with its variables replaced."""
    return Excerpt.join(part for part, _ in _pieces(word, variables, 0))


def expand_fields(word: Excerpt, variables: Variables) -> list[Excerpt]:
    """The same, but a variable outside quotes gives one word for each that it holds."""
    fields: list[list[Excerpt]] = [[]]
    for part, splits in _pieces(word, variables, 0):
        if not splits:
            fields[-1].append(part)
            continue
        for run in re.finditer(r"\s+|\S+", part.text):
            if run[0].isspace():
                fields.append([])
            else:
                fields[-1].append(part[run.start() : run.end()])
    return [Excerpt.join(parts) for parts in fields if parts]


def expand_text(text: Excerpt, variables: Variables) -> Excerpt:
    """A here-document with the variables replaced that have a value."""
    parts, done = [], 0
    for variable in re.finditer(r"\$\{[^}]*\}|\$\w+", text.text):
        parts += [text[done : variable.start()], expand(text[variable.start() : variable.end()], variables)]
        done = variable.end()
    return Excerpt.join([*parts, text[done:]])


def _pieces(word: Excerpt, variables: Variables, depth: int) -> Iterator[tuple[Excerpt, bool]]:
    """The parts of a word's value, each with whether blanks in it separate words."""
    text, at, is_quoted, size = word.text, 0, False, 0
    while at < len(text):
        start, letter, splits = at, text[at], False
        if letter == "'" and not is_quoted:
            at = _after(text, at, "'")
            piece = word[start + 1 : at - 1]
        elif letter == '"':
            at, is_quoted, piece = at + 1, not is_quoted, word[:0]
        elif letter == "\\":
            at += 2
            if text[start + 1 : at] == "\n":
                piece = word[:0]
            else:
                piece = (
                    word[start:at]
                    if is_quoted and text[start + 1 : at] not in '$`"\\'
                    else word[start + 1 : at]
                )
        elif letter == "`" or text.startswith(("$(", "<("), at):
            at, piece = _token_end(text, at), Excerpt.foreign(_OUTPUT)
        elif text.startswith("${", at):
            at, splits = _token_end(text, at), not is_quoted
            piece = _value(word[start + 2 : at - 1], variables, depth)
        elif name := re.compile(r"\$(\w+|[@*])").match(text, at):
            at, splits = name.end(), not is_quoted
            piece = _value(word[start + 1 : at], variables, depth)
        else:
            plain = _PLAIN.match(text, at)
            at = plain.end() if plain else at + 1
            piece = word[start:at]
        size += len(piece.text)
        if size > _MAX_WORD:
            yield Excerpt.foreign(_OUTPUT), False
            return
        yield piece, splits


def _value(expression: Excerpt, variables: Variables, depth: int) -> Excerpt:
    """What ${expression} stands for."""
    parts = _EXPANSION.fullmatch(expression.text)
    if not parts or (parts[3] and not parts[2]) or depth > _MAX_NESTING:
        return Excerpt.foreign(_OUTPUT)
    name, operator = parts[1], parts[2] or ""
    operand = Excerpt.join(part for part, _ in _pieces(expression[parts.start(3) :], variables, depth + 1))
    value = variables.get(name)
    is_set = value is not None and (bool(value.text) or not operator.startswith(":"))
    if operator.endswith(("-", "=")):
        return value if value is not None and is_set else operand
    if operator.endswith("+"):
        return operand if is_set else expression[:0]
    if value is None:
        return Excerpt.foreign(f"${{{name}}}")
    if not operator or operator.endswith("?") or is_unknown(value.text):
        return value
    if operator.startswith("/"):
        old, _, new = operand.text.partition("/")
        return Excerpt.foreign(value.text.replace(old, new, -1 if operator == "//" else 1))
    return _trimmed(value, operator, operand.text)


def _trimmed(value: Excerpt, operator: str, pattern: str) -> Excerpt:
    """The value without the shortest or longest beginning (#, ##) or end (%, %%) that fits the pattern."""
    lengths = range(min(len(value.text), 1000) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        rest = len(value.text) - length
        cut, kept = (value[:length], value[length:]) if "#" in operator else (value[rest:], value[:rest])
        if fnmatch.fnmatchcase(cut.text, pattern):
            return kept if "#" in operator else Excerpt.foreign(kept.text)
    return value


def _word_end(text: str, at: int) -> int:
    while at < len(text):
        if text[at] in " \t\r\n;|&()>" or (text[at] == "<" and not text.startswith("<(", at)):
            break
        at = _token_end(text, at)
    return min(at, len(text))


def _token_end(text: str, at: int) -> int:
    """The end of the quotation, substitution or character that starts here."""
    closers: list[str] = []
    while at < len(text):
        letter, inside = text[at], closers[-1] if closers else ""
        if letter == "\\":
            at += 1
        elif letter == inside:
            closers.pop()
        elif letter == "'" and inside != '"':
            at = _after(text, at, "'") - 1
        elif letter in '"`':
            closers.append(letter)
        elif text.startswith(("$(", "${"), at) or (text.startswith("<(", at) and inside != '"'):
            at += 1
            closers.append(")" if text[at] == "(" else "}")
        elif letter == "(" and inside == ")":
            closers.append(")")
        at += 1
        if not closers:
            break
    return min(at, len(text))


def _after(text: str, at: int, quote: str) -> int:
    end = text.find(quote, at + 1)
    return len(text) if end < 0 else end + 1


def _line_end(text: str, at: int) -> int:
    end = text.find("\n", at)
    return len(text) if end < 0 else end


def _skip_blanks(text: str, at: int) -> int:
    while text[at : at + 1] in (" ", "\t"):
        at += 1
    return at
