"""Tells a tool's note from a setting that could do harm. It goes by shape, since no list of tools is complete."""

import json
import re

from guard.core.config.keys import Values, split_key, truth
from guard.core.rules.config_risks import UNKNOWN_KEY, is_gits_section, risk_of
from guard.core.rules.hooks import HOOK_NAMES

_MAX_VALUE_LENGTH = 8192

# Git gives names in lower case, so the words in one cannot be told apart.
_NAME_RUNS_SOMETHING = (
    r"command|cmd|exec|program|(?<!de)(?<!sub)(?<!tran)script|shell|hook|helper|editor|pager|plugin|binar|driver"
    r"|filter|wrapper|launch|interpreter|handler|callback|browser|viewer|askpass|preload"
    r"|(?:^|-)(?:run|runner|sh|on|pre|post|before|after|ssh|gpg)(?:-|$)|(?:bin|exe|tool|args|opts|options|env)$"
)
_NAME_SWITCHES_A_CHECK = r"verif|insecure|ssl|tls|bypass|skip-?(?:check|lint|test|scan)"
_NAME_OF_AN_ADDRESS = r"(?:url|uri|host|hostname|server|endpoint|proxy)s?$"
_NAME_OF_A_FOLDER = r"(?:dir|directory|folder|root|worktree|workspace|checkout|cwd)(?:-?path)?$"
_NAME_OF_PROSE = r"description|notes?$|comment|title|message|summary|label|marker|subject|prompt|task$"
# Hooks read their switches from these, and git-secrets its patterns.
_SECTION_OF_CHECKS = r".*hooks?|husky|secrets|gitleaks|alias(?:es)?|commands?|scripts?|exec|run"

_PROGRAM_NAME = (
    r"(?:ba|da|k|z|fi)?sh|pwsh|python[\d.]*|perl|ruby|node|deno|bunx?|npx|npm|pnpm|yarn|uvx?|pipx?|cargo|make|just"
    r"|git|curl|wget|nc|ssh|scp|rsync|rm|cp|mv|cat|tee|touch|chmod|env|sudo|xargs|eval|exec|docker|osascript"
)
_PROGRAM_PATH = r"(?:.*/)?(?:s?bin|\.bin)/.*|.*\.(?:sh|bash|zsh|py|js|mjs|cjs|ts|rb|pl|php|exe|bat|cmd|ps1|so|jar)"
_DATA_FILE = r".*\.(?:toml|json|jsonl|ya?ml|md|txt|log|db|sqlite)"
_ADDRESS = (
    r"\w://|\w::|@[\w.-]+:|@[\w-]+\.[a-z]{2,}\b|\b\d{1,3}(?:\.\d{1,3}){3}\b|\blocalhost\b|\.[a-z]{2,}:\d"
    r"|\w\.(?:com|org|net|io|dev|app|ai|co|cloud|example|internal|invalid)(?:[/:]|$)"
)


def is_note(key: str, *sides: Values) -> bool:
    """Whether git ignores this key, and neither its name nor any of these values could make a tool do harm."""
    section, subsection, name = split_key(key)
    is_on_branch_or_remote = section in ("branch", "remote") and bool(subsection)
    if not name or (is_gits_section(section) and not is_on_branch_or_remote) or risk_of(key, (), ()) != UNKNOWN_KEY:
        return False
    groups = (section,) if is_on_branch_or_remote else (section, subsection.partition(".")[0].lower())
    if any(re.fullmatch(_SECTION_OF_CHECKS, group) for group in groups) or _name_says_it_acts(name):
        return False
    return all(truth(value) is not None or _is_plain(name, value or "") for values in sides for value in values)


def _name_says_it_acts(name: str) -> bool:
    return name in HOOK_NAMES or bool(re.search(f"{_NAME_RUNS_SOMETHING}|{_NAME_SWITCHES_A_CHECK}", name))


def _is_plain(name: str, text: str) -> bool:
    if len(text) > _MAX_VALUE_LENGTH or re.search(_NAME_OF_AN_ADDRESS, name):
        return False
    if text.startswith(("{", "[")):
        try:
            return _is_plain_json(name, json.loads(text))
        except (ValueError, RecursionError):
            return False
    if re.search(rf"^\s*!|\$[({{A-Za-z_]|`|{_ADDRESS}", text):
        return False
    words = text.split()
    if re.search(_NAME_OF_PROSE, name):
        return not (words and _is_path_to_run(words[0]))
    if re.search(_NAME_OF_A_FOLDER, name) and re.fullmatch(r"[~./][\w./+-]*", text):
        return not re.fullmatch(_PROGRAM_PATH, text)
    is_command = len(words) > 1 and any(word.startswith("-") for word in words)
    is_command |= bool(words and re.fullmatch(_PROGRAM_NAME, words[0]))
    return not (is_command or re.search(r"[;|&<>\n]", text) or any(map(_is_path_to_run, words)))


def _is_path_to_run(word: str) -> bool:
    """A branch's name has slashes too, but never starts like a path."""
    is_path = word.startswith(("/", "~", "./", "../"))
    return bool(re.fullmatch(_PROGRAM_PATH, word)) or (is_path and not re.fullmatch(_DATA_FILE, word))


def _is_plain_json(name: str, value: object) -> bool:
    if isinstance(value, dict):
        fields = ((field.lower().replace("_", "-"), inner) for field, inner in value.items())
        return all(not _name_says_it_acts(field) and _is_plain_json(field, inner) for field, inner in fields)
    if isinstance(value, list):
        # A list of words may be a command line.
        is_words = bool(value) and all(isinstance(inner, str) for inner in value)
        return _is_plain(name, " ".join(value)[:1000]) if is_words else all(_is_plain_json(name, v) for v in value)
    return not isinstance(value, str) or _is_plain(name, value)
