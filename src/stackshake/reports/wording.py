"""How people say, in English and Chinese, what a version did. failing_or_working.py applies these.

Add no more turns of phrase: what these leave open is marked ambiguous, and ties.py settles it by evidence.
"""

import re

from stackshake.catalogue.components import COMPONENTS
from stackshake.reports.mentions import VERSION


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.I)


# What may stand between versions that are named in one breath.
JOINED = _pattern(r"(?:[ ,+/&()]|and|with|plus|on|和|与|及|搭配|配){0,8}")
CLAUSE_END = _pattern(
    r"[.;!?,](?!\d|[a-z_]{2})|,|[。\n]|(?<=[a-z]): (?=\w)|\b(?:but|while|whereas|however|although|though"
    r"|yet)\b|但|而|不过|可是"
)
SENTENCE_END = _pattern(r"[.;!?](?:\s|$)|[。\n]")
# It worked.
IS_GOOD = _pattern(
    r"\bwork(?:s|ed)\b|\b(?:was|were|is|been) working\b|used to work|\bfine\b|\bok(?:ay)?\b"
    r"|\bsucce(?:ed|ss)\w*|^ does\W*$|\ball is well"
    r"|\bpasse[sd]\b|\b(?:runs?|ran) (?:well|normally|correctly)|\bnormal\b|\b(?:last )?(?:known )?good\b"
    r"|\bhealthy\b|\bworking:? *$"
    r"|(?:no|without(?: any)?) (?:such )?(?:problem|issue|error|trouble|hang)"
    r"|(?:n't|not|never) (?:happen|occur|appear|reproduc|have th|had th|see th|seen|hang|crash|fail)"
    r"|\b(?:fix|solv|resolv)(?:e[sd])\b|\bhelp(?:s|ed)\b|(?:goes|went) away|disappear|\bis gone"
    r"|(?<![不无法])正常|没有?(?:这个|此|该|任何)?(?:问题|报错)|无此?问题|不会?(?:报错|出现|卡)"
    r"|(?<!不)(?:可以|能)(?:跑|用|运行|的|$)|好的|就好|解决了?|跑通|成功"
)
# Words of success, denied.
NOT_GOOD = _pattern(
    r"(?:n't|\bnot|never|no longer|nothing|neither|none|stopped)(?: \w+){0,2} (?:work|help|fix|solv|resolv"
    r"|succe|pass|fine|ok|normal)"
    r"|(?:[不没未]|(?:无法|不能|没有)\w{0,2})能?(?:正常|解决|跑通|成功)|不行|跑不"
)
# It failed.
BAD = _pattern(
    r"\bfail|\bcrash|\bhang|\bbr(?:eak|oke)|\berrors?\b|\bstuck|\bdies\b|times? out|\bbad\b"
    r"|\bsame (?:issue|problem|result)"
    r"|(?:n't|\bnot)(?: work\w*)? *$|报错|失败|卡[住死]|崩|出错|超时|不行|问题|出现"
)
# "It works on one GPU" names the version that also fails on two.
ELSEWHERE = _pattern(
    r"\b(?:single|one|1)[- ](?:gpu|card|node|npu|machine|host|device)|\btp ?=? ?1\b|\balone\b|\buntil\b"
    r"|at first|\bfor (?:\w+ ){1,2}(?:day|hour|week|step)"
    r"|\b(?:install|import|load|start|build|compil)\w* (?:fine|ok|succe|without)|successfully (?:install|load"
    r"|start|buil)|\b(?:when|if|unless)\b(?! (?:i |we )?(?:us|run|downgr))"
    r"|单[卡机]|安装成功|成功安装|_DISABLE|colocate|eager|gloo"
)
# Before, and after, the version that was left behind in an upgrade.
FORMER = _pattern(
    r"(?:(?:upgrad|updat|mov|migrat|switch|bump|went|com)\w*(?: \S+){0,3} from|previously(?: \w+){0,3}"
    r"|used to (?:use|run)"
    r"|(?:升级|更新)前\w{0,4}|(?:之前|以前|原来|原先)\w{0,4}) ?v?$"
)
FROM_TO = _pattern(r" ?(?:升级?|更新|切?换)(?:到|至|为|成)| ?-> ?")
CHANGED = _pattern(r"upgrad|updat|latest|newer|\bnew\b|\bnow\b|\bmain\b(?!,)|nightly|升级|更新|新版|现在")
# Going back to an older version.
RETREAT = _pattern(r"downgrad|roll\w* ?back|revert|\bback to|pinning|回退|降级|降到|退回|换回|回滚")
# Before, and after, a version that is required, advised or asked about, and not one that ran.
ASIDE_BEFORE = _pattern(
    r"(?:\brequires?|\brequired|\bneeds?|\bexpect\w*|depends on|\bpins|\brecommend\w*|\bsuggest\w*|as of"
    r"|at least|(?:newer|older|later|earlier|higher|lower) than"
    r"|prior to|(?:removed|deprecated|added|introduced|fixed|changed|available|supported|dropped)(?: \w+)? "
    r"(?:in|since|from)|starting (?:in|with|from)"
    r"|(?:please|should i|should we|have to|must|could try|plan\w* to|want to|will) (?:\w+ ){0,2}(?:upgrade"
    r"|update|install|use|try|switch|downgrade)(?: \w+){0,2}"
    r"|(?:built|compiled) (?:for|against)|only supports?|\b(?:does|do|will|can) .{0,60}support"
    r"|compatible with|(?:docs?|documentation|readme|guide|tutorial) (?:says?|lists?|uses?|mentions?|is for)"
    r"(?: \w+){0,2}"
    r"|(?:haven't|have not|not|never) (?:yet )?(?:tried|tested|using|use)(?: \w+)?|instead of|rather than"
    r"|\bnot|e\.g\.|for example"
    r"|uninstalling|uninstalled|existing installation|collecting|downloading|using cached|already satisfied"
    r"|\(from"
    r"|要求|需要|依赖|推荐|建议|至少|[高低]于|是否支持|文档\w{0,6})[ :'\"(]{0,3}(?:the |an? |version )?$"
)
ASIDE_AFTER = _pattern(
    r"(?:\+(?![a-z0-9])| (?:or|and) (?:later|newer|higher|above|greater|up|earlier|older|below|lower)"
    r"| ?[及或]?(?:以上|以下|更高)"
    r"| is (?:required|recommended|needed)| support\b| (?:has|contains|includes) (?:the|a) fix)"
    r"(?! ?[a-z]+[ =-]*v?\d)"
)
# A further attempt that failed too; @ stands for the version.
RETRIED = _pattern(
    r"(?:also (?:tried|tested|happens|fails|seen)|也试|还试|试过)\D{0,20}@|tried\D{0,20}@ (?:too|as well)"
)
GOOD_COLUMN = _pattern(r"\b(?:work(?:s|ed|ing)|good|ok|before|old)\b|正常|之前")
# A version without a name, and what may lead up to one.
BARE = _pattern(rf"(?<![a-z0-9_.+=<>~/:-])v?({VERSION})(?![/\d]|\.\d)")
BARE_LEAD = _pattern(
    r"(?:^|[^\x00-\x7f]|[,;.(]|->|\b(?:on|with|in|to|from|but|and|or|while|version|using|under|at|tried|was"
    r"|is|as|of)) ?$"
)
_WORDS = [word for key, component in COMPONENTS.items() for word in (key, *component.aliases)]
_WORD = "|".join(sorted(_WORDS, key=len, reverse=True)).replace("_", "[-_]")
KEY_WORD = _pattern(rf"(?<![a-z_])({_WORD})(?![a-z_./])")
_SETUP = r"(?:machines?|nodes?|hosts?|servers?|env\w*|set-?ups?|versions?|config\w*|combination|stack|one)"
# A label that opens a description of a working set-up, or any other label, which closes it.
SECTION = _pattern(
    rf"(?m)(?P<good>(?:(?<!not )(?<!non-)\bworking|\bhealthy|\bgood) {_SETUP}[^:\n.]{{0,25}}:"
    r"|\b(?:that|this|which|it) (?:still )?work(?:s|ed)(?: fine)?(?: with| on)?:"
    rf"|^\W{{0,4}}(?:works|worked|working)(?: fine)?(?: with| on)?:|^#+ (?:working|good) {_SETUP}"
    r"|(?<![不无法])(?:正常|可用|能跑)\w{0,3}(?:环境|机器|节点|版本|配置)\w{0,4}:)"
    r"|\b(?:fail\w*|broken|bad|not working|crash\w*|hang\w*|current|new|now|errors?|logs?"
    r"|environment)\b[^:\n.]{0,25}:|(?:报错|异常|失败|出错|问题|当前|现在)\w{0,8}:"
    r"|(?:^|\s)#{2,4} |Traceback \("
)
