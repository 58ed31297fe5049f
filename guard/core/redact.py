"""Makes repository text safe to show or send: no secrets, no control characters.

People approve what they see, so a mask must never hide code. It stands for one plain word: no space,
quote, operator or substitution, no path and no call. Where a secret holds one of those, the rest shows.
"""

import re
from collections.abc import Callable

MASK = "***"

_SECRET_WORD = (
    r"(?:pass(?:word|wd|phrase)?|pwd|secret|token|credentials?|auth|signature|(?:api|access|private)[-_]?key)"
)
_SECRET_NAME = rf"{_SECRET_WORD}(?:[-_.]?(?:key|id))?"
# Groups are atomic and not possessive, which Python gets wrong before 3.11.5.
_PLAIN = r"""(?>(?:[^\s"'`$;&|<>(){}\\]++|\$\$|\$(?![A-Za-z_@*({\["']))+)"""
_VALUE = rf"""(?P<quote>["']?)(?P<word>{_PLAIN})"""
_SCHEME = r"(?:bearer|basic|token)"
_RUNS_CODE = (
    r"[=%].*|qx\W.*|.*\[|(?:ba|da|k|z)?sh|python[\d.]*|perl|ruby|node|curl|wget|nc|rm|env|sudo"
    r"|system|exec|eval|spawn|require|load"
)
_LONGEST_PREFIX = 200


def _looks_random(word: str) -> bool:
    """No installed command is named like this."""
    return re.search(r"[A-Z]|\d[a-z]|^(?=.{12}).*\d|^\d", word) is not None


def _mask_between_slashes(word: str) -> str:
    """Base64 holds slashes, and `/tmp/evil` is good base64."""
    return "/".join(MASK if len(part) > 3 and _looks_random(part) else part for part in word.split("/"))


def _replacing(match: re.Match[str], shown: str) -> str:
    return match[0][: match.start("word") - match.start()] + shown


def _mask(match: re.Match[str]) -> str:
    return _replacing(match, MASK)


def _mask_value(match: re.Match[str]) -> str:
    word, after = match["word"], match.string[match.end() : match.end() + 2]
    is_call = re.match(r"""\(|["']\w""", after) or re.fullmatch(_RUNS_CODE, word)
    if is_call or (_may_be_a_command(match) and not _looks_random(word)):
        return match[0]
    is_path = "/" in word and (word[0] in "/~" or "." in word or word == word.lower())
    return _replacing(match, _mask_between_slashes(word) if is_path else MASK)


def _may_be_a_command(match: re.Match[str]) -> bool:
    """As in `TOKEN= cmd`, `X=token: cmd`, and `TOKEN="cmd argument"` before an `eval`."""
    text, start = match.string, match.start("quote")
    if match["quote"] and text[match.end() : match.end() + 1].isspace():
        return True
    if text[start - 1] not in " \t":
        return False
    before = (text[max(0, start - _LONGEST_PREFIX) : start].split() or ["?" * _LONGEST_PREFIX])[-1]
    is_assignment = "=" in before[1:] and (before.count('"') + before.count("'")) % 2 == 0
    return is_assignment or len(before) >= _LONGEST_PREFIX // 2


def _mask_random_value(match: re.Match[str]) -> str:
    return _mask_value(match) if _looks_random(match["word"]) or len(match["word"]) >= 12 else match[0]


def _mask_user(match: re.Match[str]) -> str:
    """All before the @ of a URL, since a token often stands as the user name."""
    word = match["word"]
    plain = re.match(_PLAIN, word)
    # `-o...` is an option to ssh.
    if word == "git" or word.startswith("-") or not plain or word[plain.end() :].startswith("("):
        return match[0]
    if re.search(r"[#?\\]", word):
        # These end the host, so in `https://evil.example#@github.com` the host comes first.
        user, colon, _ = plain[0].partition(":")
        return _replacing(match, user + colon + MASK + word[plain.end() :]) if colon else match[0]
    return _replacing(match, MASK + word[plain.end() :])


def _mask_cookies(match: re.Match[str]) -> str:
    return re.sub(rf"(?<==){_VALUE}", _mask_value, match[0])


def _mask_private_key(match: re.Match[str]) -> str:
    line = r"""(?m)(?:^[ \t"']*+|\\n)(?P<word>[A-Za-z0-9+/=]++)(?=["'\r,]{0,3}$|\\n)"""
    return re.sub(line, lambda found: _replacing(found, _mask_between_slashes(found["word"])), match[0])


# No pattern backtracks over unbounded text more than once.
_SECRETS: tuple[tuple[str, Callable[[re.Match[str]], str]], ...] = (
    (r"://(?P<word>[^/\s]+)(?=@)", _mask_user),
    (r"://[\w.-]{1,200}+:(?!\d*/)(?P<word>[\w+=%-]{0,200}+/[\w/+=%-]{0,200}+)(?=@)", _mask),
    (
        r"(?:hooks\.slack\.com|webhook\.office\.com|https?://[\w.:-]{1,200}+/(?:hooks|api/(?:v\d+/)?webhooks))"
        r"/(?P<word>[\w/@-]++)",
        _mask,
    ),
    (rf"[?&](?:key|sig|code|\w{{0,40}}{_SECRET_WORD})=(?P<word>[\w.~+/=%-]++)(?!\()", _mask),
    (r"cookie:[^\n\"']++", _mask_cookies),
    (rf"(?:authorization|[-_]token|[-_]key)[\"']?:[ \t]*+(?>(?:{_SCHEME}[ \t]++)?)(?!//){_VALUE}", _mask_value),
    (rf"\b(?:bearer|basic)[ \t]++(?=\S{{6}}){_VALUE}", _mask_random_value),
    (rf"(?:{_SECRET_NAME}|_key)[\"']?[ \t]*+[=:][ \t]*+(?!//|[\"']?{_SCHEME} ){_VALUE}", _mask_value),
    (rf"\s-[-\w]{{0,40}}{_SECRET_NAME}[ \t]++(?!-){_VALUE}", _mask_value),
    (rf"\s(?:-u|--user)[ \t=]++[\"']?[\w.@-]{{0,200}}+:{_VALUE}", _mask_value),
    (rf"\bsshpass[ \t]++-p[ \t]*+{_VALUE}", _mask_value),
    (r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?>(?:[^-]++|-(?!----END))*)", _mask_private_key),
    (
        r"(?<![\w-])(?-i:(?P<word>(?:github_pat_|glpat-|xox[abeprs]-|sk-|pypi-|AIza)[\w-]{16,}+"
        r"|(?:gh[pousr]_|npm_|hf_|AKIA|ASIA)[A-Za-z0-9]{16,}+|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]{20,}+))(?!\()",
        _mask,
    ),
)
# The user names aliases and the commands that have a pager, so `alias.auth` holds code.
_SECRET_KEY = rf"(?i)(?!alias\.|pager\.).*(?:{_SECRET_NAME}|extraheader)"
_CODE_IN_VALUE = r"\$\(|`|\A(?:!\S*\s|!?[~.]*/[a-z.]+(?:/|\Z))|[|;&] *(?:ba)?sh\b|[|&] "


def redact(text: str) -> str:
    for pattern, mask in _SECRETS:
        text = re.sub(pattern, mask, text, flags=re.IGNORECASE)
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
    """No shell reads the values of these keys, so their secrets may hold any character."""
    if not re.search(_CODE_IN_VALUE, value):
        if re.fullmatch(_SECRET_KEY, key):
            return MASK
        if key.lower().endswith((".url", ".pushurl", ".proxy")):
            value = re.sub(r"\A((?:https?://)?[\w.%+-]+:)[^/\s]+(?=@)", rf"\g<1>{MASK}", value)
    return safe_text(value)


def safe_argv(argv: list[str] | tuple[str, ...]) -> list[str]:
    """A command line, in which a secret often follows the option or key that names it."""
    shown = []
    for previous, argument in zip(["", *argv], argv, strict=False):
        if previous in ("-u", "--user") and ":" in argument:
            user, _, password = argument.partition(":")
            shown.append(f"{safe_text(user)}:{safe_value('password', password)}")
        elif re.fullmatch(r"-[-\w]+|[\w-]+\.\S+", previous) and "=" not in previous:
            shown.append(safe_value(previous, argument))
        else:
            shown.append(safe_text(argument))
    return shown
