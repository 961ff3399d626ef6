"""Which parts of a report speak of the inference server, and which of the trainer."""

import bisect
import re

from stackshake.reports.text import ReportText

_SERVER = (
    r"(?:(?:vllm|rollout|inference|generation)[- ])?server|rollout"
    r"|inference(?= (?:side|env|node|machine|host|container))"
    r"|serving(?= (?:side|env|node|machine|host|container))|vllm(?= (?:side|node|machine|host|container))"
    r"|推理(?:端|侧|服务|环境|节点|机器)|服务端"
)
_TRAINER = (
    r"trainer|training|train(?= (?:side|env|node|script))|client|训练(?:端|侧|环境|节点|机器|脚本|启动|命令)?"
    r"|客户端"
)
_ROLE = rf"(?<![a-z_./-])(?:(?P<server>{_SERVER})|(?P<trainer>{_TRAINER}))(?![a-z_/]|\.[a-z]|-(?!side))"
_WORD = re.compile(_ROLE, re.I)
_TRAILING = re.compile(rf" ?(?:\(|(?:on|for|in|at) (?:the |my |our )?){_ROLE}", re.I)
# "Server:", "Trainer environment (node 2):", "### Rollout side".
_LABEL = re.compile(
    rf"{_ROLE}(?:[^:\n.,=]{{0,40}}:(?![/\d])|(?:[- ]side| env\w*| node| machine| logs?| script)?\]? *=* *$)"
    r"|(?:^|\s)#{2,4} |(?<![\w ])(?:both|common|shared|environment|system info)[^:\n.]{0,20}:"
    r"| (?:日志|报错|环境|两端\w{0,4}):"
    r"|^(?:日志|报错|环境|两端\w{0,4}):",
    re.I | re.M,
)
_SERVER_PREFIX = re.compile(r"\((?:EngineCore|APIServer|VllmWorker|Worker[_ ]|LLMRayActor|vLLMHttpServer)")
_PAIR = re.compile(
    r"init_communicator|vllm[_-]mode[\"']?[ =:]{1,3}[\"']?server|vllm[_-]server[_-](?:host|port|base_url)"
    r"|\b51216\b|vllm[-_]serve\b"
    r"|swift rollout|vllm_?client|weight[- _](?:sync|update|transfer)|update_(?:weight|named_param)|权重同步"
    r"|同步权重",
    re.I,
)
_NOT_A_SIDE = re.compile(r"(?:api|ubuntu|linux|gpu|cloud|web|http|internal|\d) $", re.I)


class Sides:
    """Which stretches of a report describe the trainer, and which the server."""

    def __init__(self, text: ReportText) -> None:
        self._text = text
        labels = [found for found in _LABEL.finditer(text.body) if self._is_label(found)]
        self._starts = [label.end() for label in labels]
        self._roles = [label.lastgroup for label in labels]
        named = {found.lastgroup for found in _WORD.finditer(text.body)}
        trains = "trainer" in named or re.search(
            r"grpo|rlhf|\btrl\b|\b51216\b|torchrun|accelerate", text.body, re.I
        )
        # Two sides that are only labelled become a pair when each is seen to have versions of its own.
        self.paired = bool(_PAIR.search(text.body) and trains)

    def of_claim(self, offset: int, before: str, after: str) -> str | None:
        """The side of versions whose clause has these words around them."""
        if re.search(r"\b(?:both|all|each|same)\b|两[端边侧]|都|均", f"{before} {after[:30]}", re.I):
            return None
        if trailing := _TRAILING.match(after):
            return trailing.lastgroup
        words = [word for word in _WORD.finditer(before) if not _NOT_A_SIDE.search(before[: word.start()])]
        return words[-1].lastgroup if words else self.at(offset)

    def at(self, offset: int) -> str | None:
        """The side that the place is under, by the prefix of its log line or else by the last label."""
        prefix = self._text.prefix(offset)
        if _SERVER_PREFIX.search(prefix):
            return "server"
        number = bisect.bisect_right(self._starts, offset) - 1
        labelled = self._roles[number] if number >= 0 else None
        return labelled or ("trainer" if "[rank" in prefix else None)

    def _is_label(self, found: re.Match[str]) -> bool:
        before = self._text.before(found.start(), 60)
        if not found.lastgroup:
            return True
        heading = found[0].endswith(":") or re.fullmatch(r"\W*(?:the |on the )?", before, re.I)
        logged = re.search(r"socket|process|error|exception|warning|started|\d\d:$", found[0], re.I)
        return bool(heading) and not logged and not _NOT_A_SIDE.search(before)
