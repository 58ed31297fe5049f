"""Makes repository text safe to show or send: no secrets, no control characters."""

import re

MASK = "***"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|signature|(?:api|access|private)[-_]?key)"
)
_SECRET_NAME = rf"{_SECRET_WORD}(?:[-_.]?(?:key|id))?"
_WORD = r"""(?:"[^"\n]*+"?|'[^'\n]*+'?|[^\s"'&;]++)"""

# Each pattern keeps its first group and masks the rest. None of them backtracks over unbounded text.
_SECRETS = (
    # Anything before the @ of a URL, since a token often stands as the user name. ssh's `git@` stays.
    r"(://(?!git@))[^/\s]+(?=@)",
    r"(://[^/\s:@]{1,200}+:(?!\d+/))[^\s@]{1,200}+(?=@)",
    r"((?:hooks\.slack\.com|/api/webhooks|webhook\.office\.com|//[^/\s]{1,200}+/hooks)/)[^\s\"']++",
    rf"([?&](?:key|sig|code|\w{{0,40}}{_SECRET_WORD})=)[^&\s\"']++",
    r"((?:authorization|cookie|[-_]token|[-_]key)[\"']?:[ \t]*+)[^\n\"']++",
    r"(\b(?:bearer|basic)[ \t]++)(?=[a-z]*+[^a-z\s]|[a-z]{12})[\w.~+/=-]{6,}+",
    rf"((?:{_SECRET_NAME}|extraheader)[\"']?[ \t]*+[=:][ \t]*+(?!//)){_WORD}",
    rf"((?:\s-[-\w]{{0,40}}{_SECRET_NAME}|\.extraheader)[ \t]++){_WORD}",
    r"((?:\s-u|\s--user)[ \t=]++[^\s:]{1,200}+:)\S++",
    r"(\bsshpass[ \t]++-p[ \t]*+)\S++",
    r"(-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----)(?:[^-]|-(?!----END))*+",
    r"(\b)(?-i:(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|sk-|npm_|pypi-|hf_|AKIA|ASIA|AIza|eyJ)[\w.-]{16,}+)",
)
_SECRET_KEY = rf"(?i)(?:{_SECRET_NAME}|extraheader)$"


def redact(text: str) -> str:
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\g<1>{MASK}", text, flags=re.IGNORECASE)
    return text


def escape(text: str) -> str:
    """One printable line. Controls, direction marks and undecodable bytes become visible escapes."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else ascii(character)[1:-1]


def safe_text(text: str) -> str:
    return escape(redact(text))


def safe_value(key: str, value: str) -> str:
    return MASK if re.search(_SECRET_KEY, key) else safe_text(value)


def safe_argv(argv: list[str] | tuple[str, ...]) -> list[str]:
    """A command line, in which a secret often follows the option or key that names it."""
    shown = []
    for previous, argument in zip(["", *argv], argv, strict=False):
        if previous in ("-u", "--user") and ":" in argument:
            shown.append(safe_text(argument.partition(":")[0]) + ":" + MASK)
        elif re.fullmatch(r"-[-\w]+|[\w-]+\.\S+", previous) and "=" not in previous:
            shown.append(safe_value(previous, argument))
        else:
            shown.append(safe_text(argument))
    return shown
