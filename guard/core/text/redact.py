"""Makes repository text safe to show or send: no secrets, no control characters.

People approve what they see, so a mask must never hide code. It stands for one plain word, with no space, quote,
operator, substitution, path or call, or for a quoted string that is only data.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from guard.core.syntax.git_command import setting_positions

MASK = "***"

# What tells code from data in a script.
_RUNNERS = r"(?:ba|da|k|z)?sh|python[\d.]*|perl|ruby|node|curl|wget|nc|rm|env|sudo|system|exec|eval|spawn|require|load"
# One whose end is plain to see, as in "$(dirname "$0")".
_SUBSTITUTION = r"""\$\((?:[^()'"`#\\\n]|"[^()'"`\\\n]{0,200}+"|'[^'\n]{0,200}+'){0,200}\)|\$\{[^{}'"\n]{0,200}+\}"""
_TOKEN = rf"""\\.|'[^'\n]*+'|"(?>(?:{_SUBSTITUTION}|[^"\\\n]|\\.){{0,10000}})"|["'\n]|(?<!\S)\#|[}})`]"""
_LOOKS_LIKE_CODE = (
    rf"[$<>]\(|`|[$#@]\{{|[;|] |[;,&|+] ?[\w.]{{1,60}}+\([^()]{{0,200}}+[()]"
    rf"|(?:\A|[;&|(!]) *+(?:(?:{_RUNNERS})(?![^\s;&|])|[~.]{{0,2}}/)"
)
# A variable where a command stands, handed to one that runs it, or piped into a shell.
_RUN_VARIABLE = (
    r"""(?m)(?:(?<!\\\n)^|[;&|(`]|\b(?:eval|exec|then|else|do|sudo|env|source)\b|[ \t]-c)[ \t]*+"?\$\{?(\w++)"""
    r"""|\$\{?(\w++)\}?"?[ \t]*+\|[ \t]*+(?:ba|da|k|z)?sh\b|\b(?:eval|exec|system)\((\w++)"""
)

_SECRET_WORD = (
    r"(?:(?<!by)(?<!ask)pass(?!e[ds]|ing|thr)|pwd|secret|token|credential|auth(?!or(?!iz))|signature"
    r"|(?:api|access|private|license|master|encryption)key|(?<=\w)[-_](?:key|pw|pat|salt)(?![a-z]))"
)
_SECRET_WORD_CUES = "pass pw secret token credential auth signature key pat salt"
# A name that ends so says what runs, where a secret is kept or sent, or how. A person has to see its value.
_NO_SECRET_ENDING = (
    r"(?:cmd|command|helper|program|script|provider|file|path|dir|store|url|uri|host|endpoint|method|type|mode|stdin)s?"
)
# From the secret word to the end of the name.
_SECRET_NAME = rf"{_SECRET_WORD}(?![\w-]{{0,60}}?{_NO_SECRET_ENDING}(?![\w-]))[\w-]{{0,60}}+(?:\.(?:key|id))?"
# Groups are atomic and not possessive, which Python gets wrong before 3.11.5.
_PLAIN = r"""(?>(?:[^\s"'`$;&|<>(){}\\]++|\$\$|\$(?![A-Za-z_@*({\["']))+)"""
_VALUE = rf"""(?P<quote>(?:\\?["'])?)(?P<word>{_PLAIN})"""
_SCHEME = r"(?:bearer|basic|token)"
_IS_CODE = rf"[=%].*|qx\W.*|.*\[|{_RUNNERS}"
_IS_SWITCH = r"(?i)true|false|yes|no|on|off|[01]"
_LONGEST_PREFIX = 200
_URL_TAIL = r"[\w/@.~?=%+:-]++"
_MYSQL = r"(?:mysql|mariadb)[a-z-]{0,10}"
_MYSQL_OPTION = r"""(?>(?:-[uhDP][ \t]++|-)[\w.=:@$"'-]{1,100})"""
# Only options may come between, since to another program `-p...` can be code.
_PASSWORD_OPTION = (
    rf"(?:(?<![\w=-]){_MYSQL}(?:[ \t]++{_MYSQL_OPTION}){{0,8}}?[ \t]++(?-i:-p)|\bsshpass[ \t]++-p[ \t]*+"
    rf"|\b(?:login|redis-cli)(?:[ \t]++[\w.=:@/$\"'-]{{1,100}}+){{0,8}}?[ \t]++(?-i:-[pa])[ \t]++"
    rf"|\s-[-\w]{{0,60}}?{_SECRET_NAME}[ \t]++)"
)
_USER_OPTION = r"\s(?:-u|--user|--proxy-user)[ \t=]++"
_SETS_KEY = (
    r"\bconfig(?:ure)?(?:[ \t]++(?:--[\w-]{1,20}+|set)){0,4}[ \t]++"
    r"""["']?(?P<key>[^\s;&|"']{1,150}+)["']?[ \t]++"""
)
_ASSIGNS_SECRET = rf"""(?<![\w=-])(?P<name>[\w-]{{0,60}}?{_SECRET_NAME})["']?\]?(?:=|[ \t]++[:?]?=[ \t]*+|:[ \t]*+)"""
# Between two words of a list in JSON, TOML or Python, which may itself stand in a string.
_NEXT_IN_LIST = r"""\\{0,3}+["'],(?>(?:\s|\\[nt]){0,100})(?:\\\\)?(?=\\?["'])"""
_GIVES_SECRET = rf"{_SECRET_WORD}[\w-]{{0,60}}?(?:helper|command|cmd)"
# A command that does nothing but print one word.
_PRINTS = r"""(?:echo(?: -n)?|printf(?: \\?["']?%s\\?["']?)?) """
_TAKE_PASSWORDS = frozenset({"login", "sshpass", "redis-cli"})

# Secrets that no pattern would tell, and what stands for each.
_known: dict[str, str] = {}


def _looks_random(word: str) -> bool:
    """Whether no installed command would be named like this."""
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
    is_call = re.match(r"""\(|["']\w""", after) or re.fullmatch(_IS_CODE, word)
    if is_call or re.fullmatch(_IS_SWITCH, word) or (_may_be_a_command(match) and not _looks_random(word)):
        return match[0]
    is_path = "/" in word and (word[0] in "/~" or "." in word or word == word.lower())
    return _replacing(match, _mask_between_slashes(word) if is_path else MASK)


def _may_be_a_command(match: re.Match[str]) -> bool:
    """Whether the value may be run, as in `TOKEN= cmd`, `X=token: cmd`, or `TOKEN="cmd x"` before an `eval`."""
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


def _mask_unless_a_name(match: re.Match[str]) -> str:
    """Mask a word only if it looks random, in a place where a command or a package could stand."""
    return _mask_value(match) if _looks_random(match["word"]) else match[0]


def _mask_listed(match: re.Match[str]) -> str:
    """Mask the word after an option in a list. People choose plain words as passwords, but not as tokens or keys."""
    is_password = re.search(r"(?i)pass|pwd|-pw", match["option"])
    return _mask_value(match) if is_password else _mask_unless_a_name(match)


def _mask_user(match: re.Match[str]) -> str:
    """Mask all before the @ of a URL, since a token often stands as the user name."""
    word = match["word"]
    plain = re.match(_PLAIN, word)
    if not _is_user_part(word) or not plain:
        return match[0]
    first, rest = plain[0], word[plain.end() :]
    if rest.startswith("(") and not _looks_random(first):
        return match[0]
    if not re.search(r"\$[({]|`", rest):
        # A shell would run what follows an operator.
        rest = re.sub(r"(?<![$\w])\w++", lambda piece: MASK if _looks_random(piece[0]) else piece[0], rest)
    return _replacing(match, MASK + rest)


def _is_user_part(text: str) -> bool:
    # `-o...` is an option to ssh. In `https://evil.example#@github.com`, the host comes first.
    return text != "git" and not re.match(r"-|(?:\[[^]]*+\]|[^:#?\\/]*+)(?::\d*+)?[#?\\/]", text)


def _mask_whole_user(text: str) -> str:
    """Masks all before the @ of a URL that no shell reads."""

    def mask(match: re.Match[str]) -> str:
        return _mask(match) if _is_user_part(match["word"]) and not re.search(r"\$[({]|`", match[0]) else match[0]

    return re.sub(r"://(?P<word>[^/\s]+)(?=@)", mask, text)


def _mask_assigned(match: re.Match[str]) -> str:
    """Mask the value, unless the script goes on to run that variable."""
    before = match.string[max(0, match.start() - 60) : match.start()]
    name = re.split(r"\W", before)[-1] + re.split(r"\W", match[0])[0]
    is_run = not _looks_random(match["word"]) and name in _variables_run_in(match.string)
    return match[0] if is_run else _mask_value(match)


def _mask_setting(match: re.Match[str]) -> str:
    return _mask_value(match) if _is_secret_key(match["key"], match["word"]) else match[0]


def _quoted_strings(text: str, *, is_sure: bool = True) -> Iterator[tuple[int, int, bool]]:
    """Yield the start and end of each quoted text on one line, and whether its quotes are surely a pair.

    After a string that spans lines or whose end is in doubt they are not, and this may be the code between two strings.
    """
    is_comment = False
    for token in re.finditer(_TOKEN, text):
        found = token[0]
        if found in ("#", "\n", "}", ")", "`"):
            is_comment = found == "#"  # in `${name:- #}` it begins none
        elif found in ("'", '"'):
            is_sure = is_sure and is_comment
        elif found[0] == "'":
            has_escaped_quote = text[token.start() - 1 : token.start()] == "$" and found.endswith("\\'")
            is_sure = is_sure and not has_escaped_quote
            yield token.start() + 1, token.end() - 1, is_sure
        elif found[0] == '"':
            rest = re.sub(_SUBSTITUTION, "", found)
            is_sure = is_sure and not re.search(r"\$[({]", rest) and rest.count("`") % 2 == 0
            yield token.start() + 1, token.end() - 1, is_sure


def _looks_like_code(content: str, quote: str) -> bool:
    expands = quote == '"' and re.search(r"(?<![\\$])\$[A-Za-z_@*]", content)
    return bool(expands or re.search(_LOOKS_LIKE_CODE, content))


@lru_cache(maxsize=1)  # asked for each secret of one text
def _variables_run_in(text: str) -> set[str]:
    """Return the names of the variables whose values the script runs as code."""
    return {"".join(names) for names in re.findall(_RUN_VARIABLE, text)}


def _mask_quoted(text: str, run_variables: set[str], *, is_sure: bool = True) -> str:
    """Masks each quoted secret whole, and looks into the other strings for more."""
    parts, done, was_secret = [], 0, False
    for start, end, is_string in _quoted_strings(text, is_sure=is_sure):
        content, quote = text[start:end], text[end]
        before = text[max(0, start - _LONGEST_PREFIX) : start - 1].rpartition("\n")[2]
        names_no_command = is_string or all(map(_looks_random, re.findall(r"[^\s;&|<>()]+", content)))
        is_data = names_no_command and not _looks_like_code(content, quote)
        goes_on = was_secret and text[done : start - 1] == "'\\'"  # as in 'it'\''s'
        was_secret = is_data and (goes_on or _announces_secret(before, content, run_variables))
        if was_secret:
            content = MASK
        else:
            content = _mask_argument(before, content, run_variables) if is_data else content
            content = _mask_quoted(content, run_variables, is_sure=is_string)
        parts += [text[done:start], content]
        done = end
    return "".join(parts) + text[done:]


def _mask_argument(before: str, content: str, run_variables: set[str]) -> str:
    """Masks a quoted URL or setting by what the text before it makes of it."""
    if "config" in before and (setting := re.search(rf"{_SETS_KEY}\Z", before)):
        return _mask_by_key(setting["key"], content)
    if "=" not in content and "://" not in content:
        return content
    takes_setting = re.search(r"(?:\bgit(?:[ \t]++-[cC][ \t]++\S++){0,8}[ \t]++-c|\benv|[ \t]--env)[ \t]++\Z", before)
    if (takes_setting or content.startswith("--")) and re.match(r"\S+?=", content):
        key, _, value = content.partition("=")
        return f"{_mask_whole_user(key)}={_mask_by_key(key, value)}"
    if re.fullmatch(r"(?:[\w-]++\.)?\w++://\S++", content) and not _may_be_run(before, run_variables):
        return _mask_whole_user(content)
    return content


def _may_be_run(before: str, run_variables: set[str]) -> bool:
    """Whether the string after this text may be run as code."""
    name = re.search(r"\b(\w++)[ \t]*+=[ \t]*+\Z", before)
    is_run = re.search(r"(?i)\b(?:eval|trap|alias|ssh)\b|\s-\w?[ce][ \t]*+\Z|(?:cmd|command)=\Z", before)
    return bool(is_run or (name and name[1] in run_variables))


def _announces_secret(before: str, content: str, run_variables: set[str]) -> bool:
    """Whether `content`, quoted after this text, is a secret."""
    if not content or re.fullmatch(_IS_SWITCH, content):
        return False
    # The plain tests spare most strings the searches.
    if before.rstrip().endswith(("=", ":")) and (named := re.search(rf"(?i){_ASSIGNS_SECRET}\Z", before[-80:])):
        return named["name"] not in run_variables and not re.search(r"\balias[ \t.]", before)
    if not any(word.startswith("-") for word in before.split()[-2:]):
        return False
    if re.search(rf"{_USER_OPTION}[\w.@-]*+:?\Z", before):
        return ":" in before[-1] + content
    return re.search(rf"(?i){_PASSWORD_OPTION}\Z", before) is not None


def _mask_cookies(match: re.Match[str]) -> str:
    return re.sub(rf"(?<==){_VALUE}", _mask_value, match[0])


def _mask_private_key(match: re.Match[str]) -> str:
    line = r"""(?m)(?:^[ \t"']*+|\\n)(?P<word>[A-Za-z0-9+/=]++)(?=["'\r,]{0,3}$|\\n)"""
    return re.sub(line, lambda found: _replacing(found, _mask_between_slashes(found["word"])), match[0])


class _Place(NamedTuple):
    """Where a secret stands, and how it is masked."""

    # Every match holds one of these words. Compiling all the patterns would be a sixth of an agent's hook.
    cues: str
    pattern: str
    mask: Callable[[re.Match[str]], str]


# No pattern backtracks over unbounded text more than once.
_PLACES = (
    _Place("://", r"://(?P<word>[^/\s]+)(?=@)", _mask_user),
    _Place("://", r"://(?P<word>[\w.-]{1,200}+:(?!\d*+[/#?])[\w+=%-]{0,200}+/[\w/+=%-]{0,200}+)(?=@)", _mask),
    _Place(
        "hook",
        r"(?:hooks\.slack\.com|webhook\.office\.com|https?://[\w.:-]{1,200}+/(?:hooks|api/(?:v\d+/)?webhooks))"
        r"/(?P<word>[\w/@-]++)",
        _mask,
    ),
    _Place("/bot", r"(?:api\.telegram\.org|https?://[\w.:-]{1,200}+)/bot\d++:(?P<word>[\w-]++)(?!\()", _mask),
    _Place(
        "webhook",
        r"""webhook(?:(?:[-_]?url)?["']?[ \t]*+[=:]|[-_]?url[ \t])[ \t]*+["']?"""
        rf"https?://[\w.:-]{{1,200}}+/(?P<word>{_URL_TAIL})(?!\()",
        _mask,
    ),
    _Place("=", rf"[?&](?:key|sig|code|\w{{0,40}}?{_SECRET_NAME})=(?P<word>[\w.~+/=%-]++)(?!\()", _mask),
    _Place("cookie:", r"cookie:[^\n\"']++", _mask_cookies),
    _Place(
        ":",
        rf"(?:authorization|[-_]token|[-_]key)[\"']?:[ \t]*+(?>(?:{_SCHEME}[ \t]++)?)(?!//){_VALUE}",
        _mask_value,
    ),
    _Place("bearer basic", rf"\b(?:bearer|basic)[ \t]++(?=\S{{6}}){_VALUE}", _mask_random_value),
    _Place("${", rf"\$\{{\w{{0,60}}?{_SECRET_NAME}:?[-=]{_VALUE}", _mask_value),
    _Place(
        "= :",
        rf"{_SECRET_NAME}(?:\\?[\"'])?[ \t]*+(?:=|:(?![-=?+]))[ \t]*+(?!//|[\"']?{_SCHEME} ){_VALUE}",
        _mask_assigned,
    ),
    _Place(f"mysql mariadb login redis-cli {_SECRET_WORD_CUES}", rf"{_PASSWORD_OPTION}(?!-){_VALUE}", _mask_value),
    _Place("--key", rf"(?<!\S)--key(?:=|[ \t]++)(?!-)(?=\S{{6}}){_VALUE}", _mask_value),
    _Place(
        _SECRET_WORD_CUES,
        rf"[\"'](?P<option>--key|-(?!-no-)[-\w]{{0,60}}?{_SECRET_NAME}){_NEXT_IN_LIST}(?!\\?[\"']-){_VALUE}",
        _mask_listed,
    ),
    _Place(
        "-u",
        rf"[\"'](?:-u|--user|--proxy-user){_NEXT_IN_LIST}\\?[\"'][\w.@-]{{0,200}}+:(?!//){_VALUE}",
        _mask_value,
    ),
    _Place(
        "echo printf",
        rf"{_GIVES_SECRET}\\?[\"']?[ \t]*+[=:][ \t]*+\\?[\"']{_PRINTS}{_VALUE}(?=(?P=quote)\\?[\"'])",
        _mask_unless_a_name,
    ),
    _Place("config", rf"{_SETS_KEY}{_VALUE}", _mask_setting),
    _Place("login", rf"\blogin[ \t]++\S{{1,200}}+[ \t]++password[ \t]++{_VALUE}", _mask_value),  # .netrc
    _Place(
        "--password-stdin --with-token",
        rf"\becho[ \t]++{_VALUE}(?=[\"']?[ \t]*+\|[^|\n]{{0,200}}?--(?:password-stdin|with-token))",
        _mask_random_value,
    ),
    _Place("-u", rf"{_USER_OPTION}[\"']?(?P<word>[\w-]{{12,200}}+)(?=:[\"']?(?:\s|\Z))", _mask),
    _Place("-u", rf"{_USER_OPTION}[\"']?[\w.@-]{{0,200}}+:{_VALUE}", _mask_value),
    _Place(
        "-----begin",
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?>(?:[^-]++|-(?!----END))*)",
        _mask_private_key,
    ),
    _Place(
        "_ - : aiza akia asia eyj",
        r"(?<![\w-])(?-i:(?P<word>(?:github_pat_|glpat-|xox[abeprs]-|sk-|pypi-|AIza)[\w-]{16,}+"
        r"|(?:[sr]k_(?:live|test)_|whsec_)[A-Za-z0-9]{8,}+|\d{6,12}+:AA[\w-]{30,}+"
        r"|(?:gh[pousr]_|npm_|hf_|AKIA|ASIA)[A-Za-z0-9]{16,}+|eyJ[\w-]{8,}+\.[\w-]++\.[\w-]{20,}+))(?!\()",
        _mask,
    ),
)
# The user names aliases and the commands that have a pager, so `alias.auth` holds code.
_SECRET_KEY = rf"(?i)--key|(?!alias\.|pager\.).*(?:{_SECRET_NAME}|extraheader)"
# In these, a secret word before the last dot only names a remote, a driver or a host.
_GITS_SECTIONS = r"(?i)(?:alias|pager|remote|submodule|branch|url|http|credential|include|hook|filter|diff|merge)\w*\."
_URL_KEY = r"(?i).*\.(?:url|pushurl|proxy|remote|pushremote|insteadof|pushinsteadof)"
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


def without_known_secrets(text: str) -> str:
    for secret, shown in _known.items():
        text = text.replace(secret, shown)
    return text


def redact(text: str) -> str:
    text = without_known_secrets(text)
    if "'" in text or '"' in text:
        text = _mask_quoted(text, _variables_run_in(text))
    lowered = text.lower()
    for cues, pattern, mask in _PLACES:
        if any(cue in lowered for cue in cues.split()):
            text = re.sub(pattern, mask, text, flags=re.IGNORECASE)
    return text


def escape(text: str) -> str:
    """Return one printable line. Controls, direction marks and undecodable bytes become visible escapes."""
    return text if text.isprintable() else "".join(map(_escape_character, text))


def _escape_character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return character if character.isprintable() else ascii(character)[1:-1]


def safe_text(text: str) -> str:
    return escape(redact(text))


def safe_key(key: str) -> str:
    """The name of a config key, which may hold a URL."""
    return safe_text(_mask_whole_user(key))


def _is_secret_key(key: str, value: str) -> bool:
    if re.fullmatch(_IS_SWITCH, value):
        return False
    if re.fullmatch(_SECRET_KEY, key):
        return True
    is_named_earlier = re.search(rf"(?i){_SECRET_WORD}", key) and not re.match(_GITS_SECTIONS, key)
    return bool(is_named_earlier and "." in key and re.fullmatch(r"[\w+=-]+", value) and _looks_random(value))


def safe_value(key: str, value: str) -> str:
    return safe_text(_mask_by_key(key, value))


def _mask_by_key(key: str, value: str) -> str:
    # No shell reads the values of these keys, so their secrets may hold any character.
    if not re.search(_CODE_IN_VALUE, value):
        if _is_secret_key(key, value):
            return MASK
        if value.startswith(("echo ", "printf ")) and re.search(rf"(?i){_GIVES_SECRET}\Z", key):
            value = re.sub(rf"\A{_PRINTS}{_VALUE}(?=(?P=quote)\Z)", _mask_unless_a_name, value)
        if re.fullmatch(_WEBHOOK_KEY, key):
            value = re.sub(rf"\A(https?://[\w.:-]+/){_URL_TAIL}", rf"\g<1>{MASK}", value)
        if re.fullmatch(_URL_KEY, key) and not value.startswith("ext::"):
            value = re.sub(r"\A[\w.%+-]+:[^/:\s][^/\s]*(?=@)", MASK, value) if key.lower().endswith("proxy") else value
            value = _mask_whole_user(value)
    return value


def safe_argv(argv: list[str] | tuple[str, ...]) -> list[str]:
    """Mask a command line, in which a secret often follows the option or key that names it."""
    shown, git_settings = [], setting_positions(argv)
    for index, (previous, argument) in enumerate(zip(["", *argv], argv, strict=False)):
        if index in git_settings:
            key, _, value = argument.partition("=")
            shown.append(f"{safe_key(key)}={safe_value(key, value)}")
        elif index == 0 or re.fullmatch(r"-[a-z]?c", previous):
            shown.append(safe_text(argument))  # a shell may read it
        else:
            shown.append(_safe_argument(argv, previous, argument))
    return shown


def _safe_argument(argv: Sequence[str], previous: str, argument: str) -> str:
    program = argv[0].rpartition("/")[2]
    if re.fullmatch(_MYSQL, program) and argument.startswith("-p") and argument[2:]:
        return f"-p{safe_value('password', argument[2:])}"
    if previous in ("-u", "--user", "--proxy-user") and re.match(r"[\w.@-]*+:(?!//)", argument):
        return safe_value("password", argument)
    if previous in ("-p", "-a") and _TAKE_PASSWORDS.intersection((program, *argv[1:3])):
        return safe_value("password", argument)
    if re.match(rf"(?i)[\w-]{{0,60}}?{_SECRET_NAME}=", argument):
        name, _, value = argument.partition("=")
        return f"{safe_text(name)}={safe_value(name, value)}"
    if re.fullmatch(r"(?:[\w-]++[.=])?\w++://\S++", argument):
        argument = _mask_whole_user(argument)
    is_named = re.fullmatch(r"-[-\w]+|[\w-]+\.\S+", previous) and "=" not in previous
    is_named = is_named or ("set" in argv[1:3] and previous in argv[3:4])
    return safe_value(previous, argument) if is_named else safe_text(argument)
