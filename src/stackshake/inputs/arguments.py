"""The options and operands of an installer's command line."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from stackshake.inputs.places import Excerpt


@dataclass
class CommandLine:
    """Options by their long names, in order. A flag has an empty value."""

    options: list[tuple[str, Excerpt]] = field(default_factory=list)
    operands: list[Excerpt] = field(default_factory=list)

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value.text for name, value in self.options if name in names]

    def last(self, *names: str) -> str:
        values = self.values(*names)
        return values[-1] if values else ""


def split_arguments(
    words: Sequence[Excerpt],
    with_value: Collection[str],
    long_names: Mapping[str, str],
    until_operand: bool = False,
) -> CommandLine:
    """Raises ValueError if an option lacks its value. `until_operand` is for `uv run` and the like."""
    result, waiting = CommandLine(), list(reversed(words))
    while waiting:
        word = waiting.pop()
        if word.text == "--":
            result.operands += reversed(waiting)
            break
        if not word.text.startswith("-") or word.text == "-":
            result.operands.append(word)
            if until_operand:
                result.operands += reversed(waiting)
                break
            continue
        if word.text.startswith("--"):
            name, equals, _ = word.text.partition("=")
            attached = word[len(name) + 1 :] if equals else None
        else:
            name, attached = word.text[:2], word[2:] if word.text[2:] else None
        name = long_names.get(name, name)
        if name not in with_value:
            if attached and not word.text.startswith("--"):  # as in -qU
                waiting.append(Excerpt.join([word[:1], attached]))
            result.options.append((name, word[:0]))
        elif attached is not None:
            result.options.append((name, attached))
        elif waiting:
            result.options.append((name, waiting.pop()))
        else:
            raise ValueError(f"{name} needs a value")
    return result
