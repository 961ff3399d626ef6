"""Masking credentials in text and environment values before they are stored or shown."""

import os
import re
from collections.abc import Iterable, Mapping

MASK = "***"

# Whole words of a name, so that TOKENIZERS_PARALLELISM and NCCL_IB_PKEY are not secrets.
_SECRET_WORD = (
    r"(?:(?:api|access|auth|secret|private|app)_?(?:keys?|tokens?)"
    r"|token|secrets?|passwords?|passwd|passphrase|credentials?|creds|auth|key|pat)\d*"
)
# These only end a longer name: PWD is the working folder.
_SECRET_SUFFIX = r"[_.-](?:pass|pwd|pw|ak|sk|keys|dsn|cookie)\d*$"
_SECRET_NAME = re.compile(
    rf"(?:^|[_.-]){_SECRET_WORD}(?:$|[_.-])|(?:token|secret|passw(?:or)?d|(?:api|access|secret)key)\d*$"
    rf"|{_SECRET_SUFFIX}",
    re.I,
)
_NO_SECRETS = frozenset({"true", "false", "yes", "none", "null", "off", MASK})
_SHORT = 6  # a shorter secret is masked only as a whole word
_VALUE = r"""(?:\[[^\]\n]{1,4096}\]|"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|[^\s"',;&]+)"""
# In a setting's value, all between a user's name and the last @ is a password, even if it looks like a port.
_PASSWORD_IN_VALUE = re.compile(r"((?:^|://|\s)[^\s:/@]{0,100}:)(?!//)(\S{1,2048})(?=@(?!sha256:)[\w\[])")
# vLLM's --api-key takes several keys. They end at the latest with a word that no key looks like.
_NO_KEY = (
    r"-|[./~]\S*/|[A-Z][A-Z_]+=[^\s=]|\w+(?:Error|Exception|Warning)\b|\S*:(?!\S)|\d?>"
    r"|[A-Za-z_-]*[<>=:@]{0,2}v?\d{1,3}\.\d{1,3}(?:\b|rc)"
    r"|(?i:an?|and|as|at|but|for|from|i|if|in|is|it|of|on|or|so|the|then|to|using|we|when|which|with)\b(?![\w-])"
)
_KEY = r"""(?:"[^"\n]{1,4096}"|'[^'\n]{1,4096}'|(?:(?![\\|&;>`,()])[!-~])+)"""
_API_KEYS = re.compile(
    rf"(--api[-_]keys?[ =] *)(?!-)({_KEY})((?:[ \t]+(?!{_NO_KEY}){_KEY}){{1,64}})( +-|[ \t]*[\\|&;>`])?"
)
# The same option in a list of arguments, as a traceback, JSON or YAML shows it.
_SECRET_OPTION = r"--[\w-]{0,40}(?:token|keys?|secret|password)"
_QUOTE = r"""\\?["']"""
_LISTED_ARGUMENTS = (
    re.compile(
        rf"""({_SECRET_OPTION}{_QUOTE})((?:,\s{{0,200}}{_QUOTE}(?!--)[^"'\n]{{1,4096}}["']){{1,64}})""", re.I
    ),
    re.compile(rf"""(- ["']?{_SECRET_OPTION}["']?)((?:[ \t]*\r?\n[ \t]*- (?!["']?--)\S+){{1,64}})""", re.I),
)
_LISTED_VALUE = re.compile(r"""(?<=["'])[^"'\s,][^"'\n]*?(?=\\?["'])|(?<=- )\S+""")
# A variable's name, and its value after something other than `=`.
_VARIABLE = r"(?P<name>[A-Za-z_][\w.-]{0,100})"
_NAMED_VALUES = (
    re.compile(rf"(?P<start>\b(?:ENV|ARG|setenv|set -g?x|%env)[ \t]+{_VARIABLE}[ \t]+)(?!=)[^\n]+"),
    re.compile(
        rf"""(?P<start>\bname["']?: *["']?{_VARIABLE}["']?,?\s{{1,200}}["']?value["']?: *"""
        r"""(?:[|>][+-]?\s+)?)(?:"[^"\n]*"|'[^'\n]*'|[^\s,}]+)"""
    ),
    re.compile(
        rf"""(?P<start>\bvalue: *)(?:"[^"\n]*"|'[^'\n]*'|[^\s,}}]+)"""
        rf"""(?=,?\s{{1,200}}name: *["']?{_VARIABLE})"""
    ),
    re.compile(
        rf"""(?P<start>(?:environ\[|(?:setdefault|putenv|setenv)\()["']{_VARIABLE}["'](?:\] *=|,) *)"""
        r"""(?:"[^"\n]*"|'[^'\n]*')"""
    ),
)
# A shell's line break between an option or a name and its value, or between two keys.
_BROKEN_LINE = re.compile(
    rf"({_SECRET_OPTION}[ =]?[ \t]*|(?:token|key|secret|password)=)\\[ \t]*\r?\n[ \t]*(?![-\s])", re.I
)
_KEYS_ON_NEXT_LINES = re.compile(
    rf"(--api[-_]keys?[ =] *{re.escape(MASK)})"
    rf"(?:[ \t]*\\[ \t]*\r?\n[ \t]*(?!{_NO_KEY}){_KEY}(?:[ \t]+(?!{_NO_KEY}){_KEY})*)+"
)
_WORD = re.compile(r"(?:[A-Z]?[a-z]{1,14}|[A-Z]{2,5}|vLLM)[.!?]?")
_PATTERNS = (
    re.compile(r"(://)[^/\s]{1,2048}(?=@)"),
    re.compile(r"(://)[^\s:/@]{0,100}:(?!\d{1,5}/)\S{1,500}(?=@(?!sha256:)[\w\[])"),
    re.compile(r"((?<![\w./:@-])[\w.-]{1,100}:)(?![:/])[^\s\"']{1,200}(?=@(?!sha256:|[A-Z]+_\d)[\w\[])"),
    re.compile(
        r"(\b(?:authorization[\"']?[:=] *[\"']?(?:basic |bearer |token )?|bearer ))[\w.~+/=-]{8,}", re.I
    ),
    re.compile(
        r"((?:[_-](?:token\d*|key\d*|pat|pwd)|secret|password|passwd|passphrase|credentials?"
        r"|(?:api|access|secret)[_-]?keys?|(?-i:_(?:PASS|AK|SK))|[?&](?:token|sig|signature))"
        rf"[\"']?[ \t]{{0,40}}[=:][ \t]*){_VALUE}",
        re.I,
    ),
    re.compile(
        r"""(\bcurl\b(?:[^\n]|(?<=\\)\n){0,500}?[\s"']"""
        r"""(?:-[A-Za-z]{0,6}[uU]|--(?:proxy-)?user)[\s=,"'\\]{0,40}"""
        r"""[^\s:"']{0,200}:)[^\s"']+"""
    ),
    re.compile(r"(\b(?:docker|podman|helm registry|oras) login\b[^\n]{0,500}? -p[ =]?)\S+"),
    re.compile(r"(\b(?:Account|SharedAccess)(?:Key|Signature)=)[^\s;\"']+", re.I),
    re.compile(
        r"(\bhttps://(?:hooks\.[\w.-]{1,100}|[\w.-]{1,100}(?:/[\w.-]{1,40}){0,4}/(?:web)?hook(?:s|b2)?)/)"
        r"[^\s\"']+"
    ),
    re.compile(rf"((?:\btoken=|--[\w-]{{0,40}}(?:token|key|secret|password)[ =] *)){_VALUE}", re.I),
    re.compile(
        r"()\b(?:hf_[A-Za-z0-9]{20,}|gh[opsur]_\w{20,}|github_pat_\w{20,}|sk-[\w-]{16,}|AKIA[A-Z0-9]{16})"
    ),
    re.compile(r"()\b(?:eyJ[\w-]{8,}[\w.-]*|(?:xox[abps]-|glpat-|nvapi-|pypi-Ag|wandb_v1_|AIza)[\w-]{12,})"),
)
# What is a credential only in the loose forms that people type. In a log these would mask hashes and names.
_IN_PROSE = (
    re.compile(
        r"((?:\b(?:login|token|password|passwd|api[ _-]?key|access[ _-]?key)(?: is)?|密码|密钥"
        r"|令牌)[是为]?[ :=\"']{1,4})"
        r"(?=[^\s\"']{0,200}[\d!@#$%])[^\s\"',;]{6,}",
        re.I,
    ),
    re.compile(r"((?:\bkey|_(?:auth|pass|pwd|ak|sk|dsn|cookie))[\"']?=[\"']?)[^\s\"',;]{6,}", re.I),
    re.compile(r"()\b(?:(?:pypi|ms)-(?=[\w-]{0,40}\d{2})[\w-]{20,}|hf_(?=[a-z_]{0,40}[A-Z\d])[\w-]{12,})"),
    re.compile(r"()(?<![\w+.])(?=[A-Za-z]{0,40}\d)[A-Za-z0-9]{32,}(?!\w)"),
)


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secret_values(env: Mapping[str, str]) -> list[str]:
    """The values in `env` that must never be shown, wherever they turn up."""
    found = [value for name, value in env.items() if is_secret_name(name)]
    found += [
        match[2] for value in env.values() if "@" in value for match in _PASSWORD_IN_VALUE.finditer(value)
    ]
    return [value for value in found if len(value) >= 3 and value.lower() not in _NO_SECRETS]


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask what looks like a credential, the given `secrets`, and those of this process's environment."""
    for secret in sorted({*secrets, *secret_values(os.environ)} - {""}, key=len, reverse=True):
        if len(secret) >= _SHORT:
            text = text.replace(secret, MASK)
        elif secret in text:
            text = re.sub(rf"(?<![^\W_])(?<!\d\.){re.escape(secret)}(?![^\W_]|\.\d)", MASK, text)
    if "\\" in text:
        text = _BROKEN_LINE.sub(_on_one_line, text)
    text = _API_KEYS.sub(_without_keys, text)
    for pattern in _LISTED_ARGUMENTS:
        text = pattern.sub(_without_listed_values, text)
    for pattern in _NAMED_VALUES:
        text = pattern.sub(_without_secret_value, text)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return _KEYS_ON_NEXT_LINES.sub(r"\1", text)


def _on_one_line(found: re.Match[str]) -> str:
    return found[1] if found[1][-1] in " =" else f"{found[1]} "


def _without_listed_values(found: re.Match[str]) -> str:
    return found[1] + _LISTED_VALUE.sub(MASK, found[2])


def _without_secret_value(found: re.Match[str]) -> str:
    return found["start"] + MASK if is_secret_name(found["name"]) else found[0]


def _without_keys(found: re.Match[str]) -> str:
    """Plain words are the text going on, unless the command does so after them or a key is such a word."""
    option, first, more, goes_on = found.groups("")
    words = list(re.finditer(_KEY, more))
    at_line_end = found.string[found.end() : found.end() + 1] in ("", "\r", "\n")
    if goes_on or _WORD.fullmatch(first) or (at_line_end and len(words) == 1):
        return f"{option}{MASK}{goes_on}"
    last = max((word.end() for word in words if not _WORD.fullmatch(word[0])), default=0)
    return f"{option}{MASK}{more[last:]}"


def redact_prose(text: str) -> str:
    """`redact` for what a person wrote, which also masks whatever might be a credential."""
    text = redact(text)
    for pattern in _IN_PROSE:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


def redact_env(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: MASK if is_secret_name(name) else _PASSWORD_IN_VALUE.sub(rf"\g<1>{MASK}", redact(value))
        for name, value in env.items()
    }
