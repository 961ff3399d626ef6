"""What launch scripts show: each side's cards, and variables that never reach their command."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from stackshake.reports.sides import Sides
from stackshake.reports.text import ReportText

_MOST = 200
_COMMAND = re.compile(
    r"(?P<server>swift (?:rollout|deploy)|swift\.cli\.rollout|vllm[ -]serve\b|vllm_serve(?:r)?(?:\.py)?"
    r"(?= +-)|vf-vllm"
    r"|-m +(?:vllm\.entrypoints|sglang\.launch_server|trl\.scripts\.vllm_serve))"
    r"|(?P<trainer>torchrun\b|accelerate launch|(?:swift|megatron) rlhf|swift\.cli\.rlhf|trl (?:grpo|rloo)"
    r"|deepspeed +(?:--|\S+\.py)"
    r"|torch\.distributed\.(?:run|launch) |python3? +(?:-\w +)?\S{0,80}(?:train|grpo|ppo|rlhf)\w{0,40}"
    r"(?:\.py)?)"
)
_CARDS = re.compile(r"((?:CUDA|ASCEND_RT)_VISIBLE_DEVICES)=[\"']?(\d{1,2}(?:, ?\d{1,2}){0,31})(?![\w-])")
_ASSIGNMENT = r"[A-Za-z_]\w{0,60}=(?:\"[^\"\n]{0,200}\"|'[^'\n]{0,200}'|[^\s\\;&]{0,200})"
_OWN_LINE = re.compile(
    rf"(?:^|(?<=:))[ ]{{0,40}}((?:{_ASSIGNMENT} {{0,8}}(?<=[ \S])(?:(?<= )|$|(?=[;#&]))){{1,20}}?)(?:;|&&)?"
    r"(?: *#.*)?$",
    re.M,
)
_READ_FROM_ENV = re.compile(
    r"(?<!\S)((?:CUDA|ASCEND_RT)_VISIBLE_DEVICES|(?:NCCL|GLOO|HCCL|TORCH_NCCL|VLLM)_\w+|NPROC_PER_NODE)="
)
_ANY_COMMAND = re.compile(
    rf"{_COMMAND.pattern}|^ *(?:nohup )?(?:python3?|swift|vllm|trl|ray|bash|sh|mpirun) ", re.M
)
_OTHER_HOST = re.compile(
    r"vllm[_-]server[_-](?:host|base_url)[ =]+[\"']?(?:http://)?(?!127\.|localhost|0\.0\.0\.0|http)[\w$<{]"
    r"|\b(?:two|2|separate|different|another|second) (?:\w+ )?(?:machines?|nodes?|hosts?|servers|pods?"
    r"|containers?)\b"
    r"|\b(?:node|machine|host)[ -]?[b2]\b|两台|另一台|不同的?(?:机器|节点)|两个节点",
    re.I,
)


@dataclass(frozen=True, kw_only=True)
class Unexported:
    """Variables that a script sets without exporting them."""

    names: tuple[str, ...]
    start: int
    end: int
    certain: bool  # false where the paste has lost its backslashes, so that the script may be right


@dataclass(frozen=True, kw_only=True)
class SharedCard:
    """A sign that the trainer and the server were given the same card."""

    evidence: str
    offset: int
    certain: bool


def command_after(text: ReportText, offset: int) -> str | None:
    """The side that the next launch command starts, if `offset` is in the same script."""
    found = _COMMAND.search(text.body, offset, offset + 1200)
    if not found:
        return None
    between = re.sub(
        rf"#[^\n]*|{_ASSIGNMENT}|\b(?:export|nohup|source|cd|unset|set|conda activate) +(?![A-Z_]+=)\S+"
        r"|export",
        "",
        text.body[offset : found.start()],
    )
    return found.lastgroup if len(re.findall(r"[A-Za-z]+|[^\x00-\x7f]", between)) <= 4 else None


def find_unexported(text: ReportText) -> Iterator[Unexported]:
    """Lines that only set variables which a later command reads from its environment."""
    for found in itertools.islice(_OWN_LINE.finditer(text.body), _MOST):
        following = text.body[found.end() : found.end() + 1200]
        command = _ANY_COMMAND.search(following)
        script = text.body[max(0, found.start() - 3000) : found.end() + 3000]
        names = tuple(
            name
            for name in _READ_FROM_ENV.findall(found[1])
            if not re.search(rf"export (?:\w+ )*{name}\b(?!=)|\$\{{?{name}\b|set -a\b|allexport", script)
        )
        continued = text.body.endswith("\\\n", 0, found.start()) and "export" in script
        # collect_env ends with a list of variables, and an issue form goes on with a heading.
        if not names or not command or continued or "\n###" in following[: command.start()]:
            continue
        between = re.sub(rf"#[^\n]*|{_ASSIGNMENT}|\\", "", following[: command.start()])
        if len(between.split()) > 12 or re.search(r"^\W*=====|[:。] *$", between, re.M):
            continue
        # Markdown eats the backslashes at lines' ends. Options on lines of their own show that it did.
        eaten = re.search(r"[^\\\s] *\n\s*--\w", following[command.start() : command.start() + 300])
        if not eaten or between.strip():
            yield Unexported(names=names, start=found.start(1), end=found.end(1), certain=not eaten)


def find_shared_card(text: ReportText, sides: Sides, unexported: list[Unexported]) -> SharedCard | None:
    """A card that the scripts give to both the server and the trainer."""
    given: dict[str, tuple[re.Match[str], set[int]]] = {}
    for found in itertools.islice(_CARDS.finditer(text.body), _MOST):
        side = command_after(text, found.start()) or (sides.paired and sides.at(found.start()))
        if side and "#" not in text.before(found.start(), 10)[:1] and side not in given:
            given[side] = found, set(map(int, found[2].split(",")))
    if set(given) == {"server"} and _is_inherited(text, given["server"][0]):
        given["trainer"] = given["server"]
    if len(given) < 2 or re.search(r"vllm[_-]mode[ =]+colocate", text.body) or _OTHER_HOST.search(text.body):
        return None
    (server, server_cards), (trainer, trainer_cards) = given["server"], given["trainer"]
    places = f"{text.place(server.start())} and {text.place(trainer.start())}"
    if shared := sorted(server_cards & trainer_cards):
        return SharedCard(
            evidence=f"{places}: the server ({server[0]}) and the trainer ({trainer[0]}) "
            f"are both given device {', '.join(map(str, shared))}",
            offset=min(server.start(), trainer.start()),
            certain=True,
        )
    # A side whose variable never arrives sees every card, and takes the first.
    lost = {
        side
        for side, (found, _) in given.items()
        if any(line.certain and line.start <= found.start() < line.end for line in unexported)
    }
    if lost and all(side in lost or 0 in cards for side, (_, cards) in given.items()):
        return SharedCard(
            evidence=f"{places}: {server[1]} is not exported for the {' or the '.join(sorted(lost))}, "
            "so both sides take device 0",
            offset=min(server.start(), trainer.start()),
            certain=False,
        )
    return None


def _is_inherited(text: ReportText, cards: re.Match[str]) -> bool:
    """One script exports the cards, starts the server in the background, and goes on to the trainer."""
    script = text.body[cards.end() : cards.end() + 2000]
    trainer = next((found for found in _COMMAND.finditer(script) if found.lastgroup == "trainer"), None)
    if not trainer or not text.before(cards.start(), 7).endswith("export "):
        return False
    between = script[: trainer.start()]
    return bool(re.search(r" &\s", between)) and "VISIBLE_DEVICES" not in between
