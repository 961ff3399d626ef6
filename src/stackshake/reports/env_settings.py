"""A report's NCCL, gloo, HCCL and allocator settings. Only a known variable with a harmless value counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stackshake.catalogue.variables import TUNING
from stackshake.reports.text import ReportText

_SETTING = re.compile(
    r"(?<![A-Za-z0-9_$])((?:PYTORCH|TORCH_NCCL|NCCL|GLOO|HCCL|TP|VLLM)_[A-Z0-9_]{2,40})"
    r"(?:=| set by environment to |[\"']?\]? ?[=:] ?|\s+value: )[\"']?([!#-&(*-:<-_a-~]{1,260})"
)
# Advice in an error message, and what the reporter tried afterwards, are not how the job was run.
_ADVICE = re.compile(
    r"(?:run with|rerun with|re-run with|\btr(?:y|ied|ying)|please set|consider|you can|suggest\w*|workaround"
    r"|unset|fixed (?:it )?by|^\s*#|试|建议)"
    r"(?:[^.\n。;]|\.\d){0,120}$|(?:^|\. )(?:Set |Disable \w{1,20} \()$",
    re.I,
)
_REMEDY = re.compile(
    r"[^.\n。;]{0,30}(?:\b(?:fix|solv|resolv|help|work(?:s|ed)\b|ma[kd]es? (?:it|the \w+) (?:pass|work|go)"
    r"|no difference|no effect)|就好|解决|正常|无效|没用)",
    re.I,
)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """An environment variable that a report sets."""

    name: str
    value: str
    offset: int


def find_settings(text: ReportText) -> Iterator[Setting]:
    for count, found in enumerate(_SETTING.finditer(text.body)):
        name, value = found[1], found[2].rstrip(".,:}]")
        if count > 2000:
            return
        if name not in TUNING or not re.fullmatch(TUNING[name], value, re.A):
            continue
        # A terminal may have broken the advice just before the variable.
        lead = re.sub(r"(?<=setting) ?\n$", " ", text.body[max(0, found.start() - 160) : found.start()])
        talked_of = _ADVICE.search(lead.rpartition("\n")[2]) or _REMEDY.match(text.after(found.end(), 80))
        if "set by environment" in found[0] or not talked_of:
            yield Setting(name=name, value=value, offset=found.start())
