"""Whether a mentioned version is the one that failed, one that worked, or one that is only talked about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from stackshake.reports.index import numbers
from stackshake.reports.mentions import VERSION, Mention, Source, plausible
from stackshake.reports.text import Text

Stance = Literal["failed", "worked", "aside"]


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.I)


_JOINED = _pattern(r"(?:[ ,+/&()]|and|with|plus|on|和|与|及|搭配|配){0,8}")
_CLAUSE_END = _pattern(
    r"[.;!?,](?!\d|[a-z_]{2})|,|[。\n]|\b(?:but|while|whereas|however|although|though|yet)\b|但|而|不过|可是"
)
_SENTENCE_END = _pattern(r"[.;!?](?:\s|$)|[。\n]")
_GOOD = (
    r"\bwork(?:s|ed)\b|\b(?:was|were|is|been) working\b|used to work|\bfine\b|\bok(?:ay)?\b|\bsucce(?:ed|ssful)\w*"
    r"|\bpasse[sd]\b|\b(?:runs?|ran) (?:well|normally|correctly)|\bnormal\b|\b(?:last )?(?:known )?good\b|\bhealthy\b|\bworking:? *$"
    r"|(?:no|without(?: any)?) (?:such )?(?:problem|issue|error|trouble|hang)"
    r"|(?:n't|not|never) (?:happen|occur|appear|reproduc|have th|had th|see th|seen|hang|crash|fail)"
    r"|\b(?:fix|solv|resolv)(?:e[sd])\b|\bhelp(?:s|ed)\b|(?:goes|went) away|disappear|\bis gone"
    r"|(?<![不无法])正常|没有?(?:这个|此|该|任何)?(?:问题|报错)|无此?问题|不会?(?:报错|出现|卡)|(?<!不)(?:可以|能)(?:跑|用|运行|的|$)|好的|就好|解决了?|跑通|成功"
)
_IS_GOOD = _pattern(_GOOD)
_NOT_GOOD = _pattern(
    r"(?:n't|\bnot|never|no longer|nothing|neither|none|stopped)(?: \w+){0,2} (?:work|help|fix|solv|resolv|succe|pass|fine|ok|normal)"
    r"|(?:[不没未]|无法|不能|没有)能?(?:正常|解决|跑通|成功)|不行|跑不"
)
_BAD = _pattern(
    r"\bfail|\bcrash|\bhang|\bbr(?:eak|oke)|\berrors?\b|\bstuck|\bdies\b|times? out|\bbad\b|\bsame (?:issue|problem|result)"
    r"|(?:n't|\bnot)(?: work\w*)? *$|报错|失败|卡[住死]|崩|出错|超时|不行|有问题|出现"
)
# "It works on one GPU" names the version that also fails on two.
_ELSEWHERE = _pattern(
    r"\b(?:single|one|1)[- ](?:gpu|card|node|npu|machine|host|device)|\btp ?=? ?1\b|\balone\b|\buntil\b|at first|\bfor (?:\w+ ){1,2}(?:day|hour|week|step)"
    r"|\b(?:install|import|load|start|build|compil)\w* (?:fine|ok|succe|without)|successfully (?:install|load|start|buil)|\b(?:when|if|unless)\b(?! (?:i |we )?(?:us|run|downgr))"
    r"|单[卡机]|安装成功|成功安装|_DISABLE|colocate|eager|gloo"
)
_FORMER = _pattern(
    r"(?:(?:upgrad|updat|mov|migrat|switch|bump|went|com)\w*(?: \S+){0,3} from|previously(?: \w+){0,3}|used to (?:use|run)"
    r"|(?:升级|更新)前\w{0,4}|(?:之前|以前|原来|原先)\w{0,4}) ?v?$"
)
_FROM_TO = _pattern(r" ?(?:升级?|更新|切?换)(?:到|至|为|成)| ?-> ?")
_RETREAT = _pattern(r"downgrad|roll\w* ?back|revert|\bback to|pinning|回退|降级|降到|退回|换回|回滚")
_ASIDE_BEFORE = _pattern(
    r"(?:\brequires?|\brequired|\bneeds?|\bexpect\w*|depends on|\bpins|\brecommend\w*|\bsuggest\w*|as of|at least|(?:newer|older|later|earlier|higher|lower) than"
    r"|prior to|(?:removed|deprecated|added|introduced|fixed|changed|available|supported|dropped)(?: \w+)? (?:in|since|from)|starting (?:in|with|from)"
    r"|(?:please|should i|should we|have to|must|could try|plan\w* to|want to|will) (?:\w+ ){0,2}(?:upgrade|update|install|use|try|switch|downgrade)(?: \w+){0,2}"
    r"|(?:built|compiled) (?:for|against)|only supports?|compatible with|(?:docs?|documentation|readme|guide|tutorial) (?:says?|lists?|uses?|mentions?|is for)(?: \w+){0,2}"
    r"|(?:haven't|have not|not|never) (?:yet )?(?:tried|tested|using|use)(?: \w+)?|instead of|rather than|\bnot|e\.g\.|for example"
    r"|uninstalling|uninstalled|existing installation|collecting|downloading|using cached|already satisfied|\(from"
    r"|要求|需要|依赖|推荐|建议|至少|[高低]于|是否支持|文档\w{0,6})[ :'\"(]{0,3}(?:the |an? |version )?$"
)
_ASIDE_AFTER = _pattern(
    r"(?:\+(?![a-z0-9])| (?:or|and) (?:later|newer|higher|above|greater|up|earlier|older|below|lower)| ?[及或]?(?:以上|以下|更高)"
    r"| is (?:required|recommended|needed)| (?:has|contains|includes) (?:the|a) fix)(?! ?[a-z]+[ =-]*v?\d)"
)
_BARE = _pattern(rf"(?<![a-z0-9_.+=<>~/:-])v?({VERSION})(?![/\d]|\.\d)")
_BARE_LEAD = _pattern(
    r"(?:^|[^\x00-\x7f]|[,;.(]|->|\b(?:on|with|in|to|from|but|and|or|while|version|using|under|at|tried|was|is|as|of)) ?$"
)
_KEY_WORD = _pattern(
    r"(?<![a-z_])(torch[-_]npu|vllm[-_]ascend|(?:ms[-_])?swift|transformers|(?:py)?torch|vllm|nccl|cann|trl|cuda|python|driver)(?![a-z_./])"
)
_SETUP = r"(?:machines?|nodes?|hosts?|servers?|env\w*|set-?ups?|versions?|config\w*|combination|stack|one)"
_SECTION = _pattern(
    rf"(?P<good>(?:(?<!not )(?<!non-)\bworking|\bhealthy|\bgood) {_SETUP}[^:\n.]{{0,25}}:|\b(?:that|this|which|it) (?:still )?work(?:s|ed)(?: fine)?(?: with| on)?:"
    rf"|^\W{{0,4}}(?:works|worked|working)(?: fine)?(?: with| on)?:|^#+ (?:working|good) {_SETUP}|(?<![不无法])(?:正常|可用|能跑)\w{{0,3}}(?:环境|机器|节点|版本|配置)\w{{0,4}}:)"
    r"|\b(?:fail\w*|broken|bad|not working|crash\w*|hang\w*|current|new|now|errors?|logs?|environment)\b[^:\n.]{0,25}:|(?:报错|异常|失败|出错|问题|当前|现在)\w{0,8}:"
    r"|(?:^|\s)#{2,4} |Traceback \("
)
_SECTION_MULTILINE = re.compile(_SECTION.pattern, re.I | re.M)


@dataclass(frozen=True, kw_only=True)
class Claim:
    """Versions that are named in one breath, and so share what is said of them."""

    mentions: tuple[Mention, ...]
    stance: Stance
    before: str  # the words of their clause
    after: str


def weigh(text: Text, mentions: Sequence[Mention]) -> list[Claim]:
    everything = sorted([*mentions, *_bare_versions(text, mentions)], key=lambda mention: mention.start)
    runs: list[list[Mention]] = []
    for mention in everything:
        last = runs[-1] if runs else []
        between = text.body[last[-1].end : mention.start] if last else "\n"
        repeated = any(other.key == mention.key for other in last) and "," in between
        if len(between) < 20 and _JOINED.fullmatch(between) and not repeated and len(last) < 12:
            last.append(mention)
        else:
            runs.append([mention])
    good = worked_sections(text)
    named = set(mentions)
    claims = []
    for number, run in enumerate(runs):
        floor = runs[number - 1][-1].end if number else 0
        ceiling = runs[number + 1][0].start if number + 1 < len(runs) else len(text.body)
        claim = _claim(text, run, floor, ceiling)
        if claim.stance == "failed" and any(start <= run[0].start < end for start, end in good):
            claim = replace(claim, stance="worked")
        elif claim.stance == "failed" and named.isdisjoint(run) and not _says_failed(claim):
            continue
        claims.append(claim)
    return claims


def worked_sections(text: Text) -> list[tuple[int, int]]:
    """Stretches under a label such as "The healthy machines:"."""
    labels = list(_SECTION_MULTILINE.finditer(text.body))
    ends = [label.start() for label in labels[1:]] + [len(text.body)]
    return [(label.end(), end) for label, end in zip(labels, ends, strict=False) if label["good"]][:50]


def _claim(text: Text, run: list[Mention], floor: int, ceiling: int) -> Claim:
    start, end = run[0].start, max(mention.end for mention in run)
    before = _CLAUSE_END.split(text.body[max(floor, start - 80) : start])[-1]
    following = text.body[end : max(end, min(ceiling, end + 80))].removeprefix(".x")
    after = _CLAUSE_END.split(following)[0]
    stance: Stance = "failed"
    if max(mention.source for mention in run) < Source.TOOL and not re.search(
        r"\S {3,}\S", text.body[start:end]
    ):
        # Words between two claims of one clause belong to the second if they lead up to it.
        leads_on = end + len(after) >= ceiling < len(text.body) and re.search(
            r"\b(?:on|with|in|to|using|under) $", after
        )
        stance = _stance(text, start, end, before, "" if leads_on else after, following)
    return Claim(mentions=tuple(run), stance=stance, before=before, after=after)


def _stance(text: Text, start: int, end: int, before: str, after: str, following: str) -> Stance:
    if _ASIDE_BEFORE.search(before) or _ASIDE_AFTER.match(after):
        negated = re.search(r"\bnot (?:compatible|supported)|incompatible with $", before)
        return "failed" if negated or "Successfully installed" in before else "aside"
    if _FORMER.search(before) or (_FROM_TO.match(after) and not _RETREAT.search(before)):
        return "worked"
    clause = f"{before[-50:]} {after[:50]}"
    rest = _SENTENCE_END.split(text.body[end : end + 120].removeprefix(".x"))[0]
    if _NOT_GOOD.search(clause):
        return "aside" if _RETREAT.search(before) else "failed"
    if _IS_GOOD.search(before[-50:]) or _IS_GOOD.search(after[:50]):
        leftover = _IS_GOOD.sub("", clause)
        contrast = re.search(r"\b(?:but|however|yet)\b|但|不过", rest) and not re.search(
            r"\d\.\d|upgrad|updat|latest|newer|\bnew\b|\bnow\b|\bmain\b|nightly|升级|更新|新版|现在", rest
        )
        retreat = _RETREAT.search(before)
        return (
            "failed"
            if not retreat and (_ELSEWHERE.search(clause) or _BAD.search(leftover) or contrast)
            else "worked"
        )
    # "With 0.6.2, all is well" and "I went back to 0.6.2, and it works".
    sequel = _CLAUSE_END.split(_SENTENCE_END.split(following)[0][len(after) + 1 :])[0]
    if _RETREAT.search(before) or (
        not after.strip(" 后时上") and re.search(r"^\W*(?:with|on|in|under|using)\W*$|[在用]$", before, re.I)
    ):
        if _IS_GOOD.search(sequel) and not _NOT_GOOD.search(sequel) and not _ELSEWHERE.search(sequel):
            return "worked"
    return "failed"


def _says_failed(claim: Claim) -> bool:
    clause = f"{claim.before} {claim.after}"
    upgraded = re.search(r"(?:\bto|->|到|至|\bnow \w*|现在\w*) ?v?$", claim.before)
    return bool(upgraded or _BAD.search(clause) or _NOT_GOOD.search(clause))


def _bare_versions(text: Text, mentions: Sequence[Mention]) -> Iterator[Mention]:
    """The 0.6.2 of "vLLM 0.6.3 hangs; it worked on 0.6.2", given to the package that the text is about."""
    inside = {
        offset
        for mention in mentions
        for offset in range(mention.start, min(mention.end, mention.start + 200))
    }
    tried = 0
    for found in _BARE.finditer(text.body):
        value = found[1].lower()
        if found.start(1) in inside or not _BARE_LEAD.search(text.before(found.start(), 12)):
            continue
        if (tried := tried + 1) > 500:
            return
        short = len(numbers(value)) < 3 and not text.after(found.end(), 2) == ".x"
        near = text.body[max(0, found.start() - 160) : found.start()].rpartition("\n\n")[2]
        words = [_canonical(word) for word in reversed(_KEY_WORD.findall(near))]
        keys = [key for key in words if plausible(key, value)]
        # With no name nearby, only a version of the same series as one that is named can be placed.
        alike = [m.key for m in mentions if m.source >= Source.COMMAND and _same_series(m.value, value)]
        key = next((key for key in keys if key in alike), None) or next(iter(keys), None)
        if key is None and len(set(alike)) == 1:
            key = alike[0]
        if key and not (short and key not in alike and key not in words[:1]):
            yield Mention(key=key, value=value, source=Source.PROSE, start=found.start(), end=found.end())


def _canonical(word: str) -> str:
    word = word.lower().replace("-", "_")
    return {"pytorch": "torch", "swift": "ms_swift"}.get(word, word)


def _same_series(one: str, other: str) -> bool:
    a, b = numbers(one), numbers(other)
    return len(a) > 1 and len(b) > 1 and a[0] == b[0] and abs(a[1] - b[1]) <= 4
