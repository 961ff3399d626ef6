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
    text = _API_KEYS.sub(_without_keys, text)
    for pattern in _PATTERNS:
        text = pattern.sub(rf"\g<1>{MASK}", text)
    return text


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
