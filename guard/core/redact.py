"""Makes repository text safe to show or send: no secrets, no control characters.

People approve what they see, so a mask must never hide code. It stands for one plain word: no space,
quote, operator or substitution, no path and no call. Where a secret holds one of those, the rest shows.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from threading import RLock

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
_URL_TAIL = r"[\w/@.~?=%+:-]++"
_MYSQL = r"(?:mysql|mariadb)[a-z-]{0,10}"
_MYSQL_OPTION = r"""(?>(?:-[uhDP][ \t]++|-)[\w.=:@$"'-]{1,100})"""
_GIT_OPTIONS_WITH_A_VALUE = ("-c", "-C", "--config", "--git-dir", "--work-tree", "--namespace")

# Secrets that no pattern would tell, and what stands for each.
_known: dict[str, str] = {}
_unread_sources: dict[str, Callable[[], None]] = {}
_reading_sources = RLock()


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
    (r"(?:api\.telegram\.org|https?://[\w.:-]{1,200}+)/bot\d++:(?P<word>[\w-]++)(?!\()", _mask),
    (
        r"""webhook(?:(?:[-_]?url)?["']?[ \t]*+[=:]|[-_]?url[ \t])[ \t]*+["']?"""
        rf"https?://[\w.:-]{{1,200}}+/(?P<word>{_URL_TAIL})(?!\()",
        _mask,
    ),
    (rf"[?&](?:key|sig|code|\w{{0,40}}{_SECRET_WORD})=(?P<word>[\w.~+/=%-]++)(?!\()", _mask),
    (r"cookie:[^\n\"']++", _mask_cookies),
    (rf"(?:authorization|[-_]token|[-_]key)[\"']?:[ \t]*+(?>(?:{_SCHEME}[ \t]++)?)(?!//){_VALUE}", _mask_value),
    (rf"\b(?:bearer|basic)[ \t]++(?=\S{{6}}){_VALUE}", _mask_random_value),
    (rf"(?:{_SECRET_NAME}|_key)[\"']?[ \t]*+[=:][ \t]*+(?!//|[\"']?{_SCHEME} ){_VALUE}", _mask_value),
    (rf"\s-[-\w]{{0,40}}{_SECRET_NAME}[ \t]++(?!-){_VALUE}", _mask_value),
    (rf"(?<!\S)--key(?:=|[ \t]++)(?!-)(?=\S{{6}}){_VALUE}", _mask_value),
    # Only options may come between, since to another program `-p...` can be code.
    (
        rf"(?<![\w=-]){_MYSQL}(?:[ \t]++{_MYSQL_OPTION}){{0,8}}?[ \t]++(?-i:-p){_VALUE}",
        _mask_value,
    ),
    (rf"\s(?:-u|--user)[ \t=]++[\"']?[\w.@-]{{0,200}}+:{_VALUE}", _mask_value),
    (rf"\bsshpass[ \t]++-p[ \t]*+{_VALUE}", _mask_value),
    (r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?>(?:[^-]++|-(?!----END))*)", _mask_private_key),
    (
        r"(?<![\w-])(?-i:(?P<word>(?:github_pat_|glpat-|xox[abeprs]-|sk-|pypi-|AIza)[\w-]{16,}+"
        r"|(?:[sr]k_(?:live|test)_|whsec_)[A-Za-z0-9]{8,}+|\d{6,12}+:AA[\w-]{30,}+"
        r"|(?:gh[pousr]_|npm_|hf_|AKIA|ASIA)[A-Za-z0-9]{16,}+|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]{20,}+))(?!\()",
        _mask,
    ),
)
# The user names aliases and the commands that have a pager, so `alias.auth` holds code.
_SECRET_KEY = rf"(?i)--key|(?!alias\.|pager\.).*(?:{_SECRET_NAME}|extraheader)"
# Where git fetches from is no secret, whatever the remote is called.
_WEBHOOK_KEY = r"(?i)(?!remote\.|submodule\.).*webhook(?:[-_.]?url)?"
_CODE_IN_VALUE = r"\$\(|`|\A(?:!\S*\s|!?[~.]*/[a-z.]+(?:/|\Z))|[|;&] *(?:ba)?sh\b|[|&] "


def conceal(urls: Iterable[str], secrets: Iterable[str]) -> None:
    """Masks these too, for the rest of the process. Only for what a person has approved."""
    global _known
    known, urls = dict(_known), list(urls)
    for url in urls:
        if parts := re.fullmatch(r"(?i)(?:https?://(?:[^/@]*@)?([^/?]+[/?])|(?!https?:)(\w+://))(.+)", url):
            head = parts[1] or parts[2]
            known[head + parts[3]] = head + re.sub(_URL_TAIL, MASK, parts[3])
    # A script may put a URL together from pieces. A short or ordinary word could also be a command.
    words = (word for text in (*urls, *secrets) for word in re.findall(r"[\w+%-]{12,}", text))
    known |= dict.fromkeys(filter(_looks_random, words), MASK)
    _known = dict(sorted(known.items(), key=lambda item: -len(item[0])))  # a new one, for threads that are reading


def conceal_when_needed(name: str, source: Callable[[], None]) -> None:
    """`source` calls `conceal` before the next text is redacted. A clean check redacts none, and is spared it."""
    with _reading_sources:
        _unread_sources[name] = source


def without_known_secrets(text: str) -> str:
    with _reading_sources:
        while _unread_sources:
            _unread_sources.popitem()[1]()
    for secret, shown in _known.items():
        text = text.replace(secret, shown)
    return text


def redact(text: str) -> str:
    text = without_known_secrets(text)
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
        if re.fullmatch(_WEBHOOK_KEY, key):
            value = re.sub(rf"\A(https?://[\w.:-]+/){_URL_TAIL}", rf"\g<1>{MASK}", value)
        if key.lower().endswith((".url", ".pushurl", ".proxy")):
            value = re.sub(r"\A((?:https?://)?[\w.%+-]+:)[^/\s]+(?=@)", rf"\g<1>{MASK}", value)
    return safe_text(value)


def _git_settings(argv: Sequence[str]) -> set[int]:
    """Which words are git's `-c key=value`. After a shell's `-c` comes code."""
    found, is_gits = set(), False
    for index, (previous, argument) in enumerate(zip(["", *argv], argv, strict=False)):
        if not is_gits:
            is_gits = argument.rpartition("/")[2] == "git" and (previous == "--" or not previous.startswith("-"))
        elif previous in ("-c", "--config") and "=" in argument:
            found.add(index)
        else:
            is_gits = argument.startswith("-") or argument == "clone" or previous in _GIT_OPTIONS_WITH_A_VALUE
    return found


def safe_argv(argv: list[str] | tuple[str, ...]) -> list[str]:
    """A command line, in which a secret often follows the option or key that names it."""
    shown, git_settings = [], _git_settings(argv)
    is_mysql = argv and re.fullmatch(_MYSQL, argv[0].rpartition("/")[2])
    for index, (previous, argument) in enumerate(zip(["", *argv], argv, strict=False)):
        if index in git_settings:
            key, _, value = argument.partition("=")
            shown.append(f"{safe_text(key)}={safe_value(key, value)}")
        elif is_mysql and argument.startswith("-p") and argument[2:]:
            shown.append(f"-p{safe_value('password', argument[2:])}")
        elif previous in ("-u", "--user") and ":" in argument:
            user, _, password = argument.partition(":")
            shown.append(f"{safe_text(user)}:{safe_value('password', password)}")
        elif re.fullmatch(r"-[-\w]+|[\w-]+\.\S+", previous) and "=" not in previous:
            shown.append(safe_value(previous, argument))
        else:
            shown.append(safe_text(argument))
    return shown
