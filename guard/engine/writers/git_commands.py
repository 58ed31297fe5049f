"""Which config keys a git command line writes, and in which file."""

import os
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from guard.core.config.keys import Values, split_key

# exact: the command line holds the key and its new value. implied: such a command writes such keys.
Match = Literal["exact", "implied"] | None

_MAIN_OPTIONS_WITH_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--super-prefix")
_CONFIG_OPTIONS_WITH_VALUE = ("-f", "--file", "--type", "-t", "--default", "--blob", "--comment", "--value", "--url")
_CONFIG_ACTIONS = ("set", "unset", "remove-section", "rename-section", "get", "list", "edit")
_SHOWN_SETTINGS_LENGTH = 80
_TRACKING = "branch.*.remote branch.*.merge branch.*.rebase"


class _Implied(NamedTuple):
    """Git commands that write certain keys without naming them."""

    commands: str
    keys: str
    words: str = ""  # one of these must be on the command line
    names_subsection: bool = False


_IMPLIED = (
    _Implied("remote", "remote.*.*", "add set-url set-branches rename remove rm", names_subsection=True),
    _Implied("remote", f"{_TRACKING} branch.*.pushremote remote.pushdefault", "rename remove rm"),
    _Implied(
        "init init-db",
        "core.bare core.worktree core.filemode core.symlinks core.ignorecase core.precomposeunicode "
        "core.logallrefupdates core.sharedrepository core.repositoryformatversion extensions.* "
        "receive.denynonfastforwards",
    ),
    _Implied(
        "submodule--helper",
        "submodule.*.url submodule.*.active submodule.*.update submodule.active core.worktree remote.*.url",
        "add init update sync deinit set-url clone absorbgitdirs",
    ),
    _Implied("branch", "branch.*.*", "-m -M -c -C -d -D --move --copy --delete", names_subsection=True),
    _Implied("branch checkout switch", _TRACKING, names_subsection=True),
    _Implied("branch push fetch pull", _TRACKING, "-u -qu -uq -fu -uf --set-upstream* --unset-upstream"),
    _Implied("fetch", "remote.*.promisor remote.*.partialclonefilter core.repositoryformatversion", "--filter*"),
    _Implied(
        "sparse-checkout",
        "core.sparsecheckout* index.sparse extensions.worktreeconfig core.bare core.worktree",
        "init set disable reapply",
    ),
    _Implied("maintenance", "maintenance.*", "register unregister start"),
)
# They write working files, which in a repository of dotfiles are the global config.
CHECKOUT_COMMANDS = frozenset(
    {"checkout", "switch", "restore", "reset", "merge", "rebase", "cherry-pick", "revert", "stash"}
)
WRITING_COMMANDS = CHECKOUT_COMMANDS | {"config", "clean", *(name for row in _IMPLIED for name in row.commands.split())}


class CommandLine(NamedTuple):
    """A git command line, taken apart."""

    command: str
    arguments: tuple[str, ...]  # after the command
    goes_to: str = ""  # by -C
    git_dir: str = ""  # by --git-dir

    @classmethod
    def parse(cls, command: str, argv: Sequence[str]) -> "CommandLine":
        options, words = _split(argv[1:], _MAIN_OPTIONS_WITH_VALUE, until_first_word=True)
        goes_to = os.path.join("", *(value for name, value in options if name == "-C"))
        is_dashed = bool(argv) and os.path.basename(argv[0]).startswith("git-")
        return cls(command, tuple(argv[1:] if is_dashed else words[1:]), goes_to, dict(options).get("--git-dir", ""))

    def config_file(self) -> str:
        """`--global`, `--system` or `--worktree`, a path as it was typed, or "" for the repository's config."""
        options = dict(_split(self.arguments, _CONFIG_OPTIONS_WITH_VALUE)[0]) if self.command == "config" else {}
        scope = next((name for name in ("--global", "--system", "--worktree") if name in options), "")
        return scope or options.get("--file") or options.get("-f", "")

    def removes_ignored_files(self) -> bool:
        letters = "".join(word for word in self.arguments if word.startswith("-") and not word.startswith("--"))
        return "x" in letters.lower() and "n" not in letters and "--dry-run" not in self.arguments

    def match(self, key: str, old: Values, new: Values) -> Match:
        if self.command == "config":
            return self._match_config(key, old, new)
        subsection = split_key(key)[1]
        added = [value for value in new if value not in old]
        sets_url = self.command == "remote" and key.endswith("url") and "rename" not in self.arguments
        if sets_url and not all(_is_among(value or "", self.arguments) for value in added):
            return None
        for row in _IMPLIED:
            if (
                self.command in row.commands.split()
                and _matches_any([key], row.keys)
                and (not row.words or _matches_any(self.arguments, row.words))
                and (not row.names_subsection or any(f"/{word}".endswith(f"/{subsection}") for word in self.arguments))
            ):
                return "exact" if sets_url and added else "implied"
        return None

    def _match_config(self, key: str, old: Values, new: Values) -> Match:
        options, words = _split(self.arguments, _CONFIG_OPTIONS_WITH_VALUE, until_first_word=True)
        flags = {name.lstrip("-") for name, _ in options}
        if words and words[0] in _CONFIG_ACTIONS:
            options, rest = _split(words[1:], _CONFIG_OPTIONS_WITH_VALUE, until_first_word=True)
            flags, words = {*flags, words[0], *(name.lstrip("-") for name, _ in options)}, rest
        if not words or any(flag.startswith(("get", "list")) for flag in flags):
            return None
        if flags & {"remove-section", "rename-section"}:
            sections = [canonical_key(f"{word}.name").removesuffix("name") for word in words]
            is_named = key.rpartition(".")[0] + "." in (sections[1:] if new else sections[:1])
            return "implied" if is_named else None
        if canonical_key(words[0]) != key:
            return None
        if flags & {"unset", "unset-all"}:
            return "exact" if len(new) < len(old) else None
        if len(words) < 2 or not new:
            return None
        if flags & {"type", "t", "bool", "int", "bool-or-int", "path"}:
            return "implied"  # git writes its own spelling of the value
        added = [value for value in new if value not in old] or new
        return "exact" if any(_is_among(value or "", words[1:2]) for value in added) else None


def without_leading_settings(argv: Sequence[str]) -> list[str]:
    """Tools start git with so many `-c` flags that its command would be cut off where it is shown."""
    if not argv or os.path.basename(argv[0]) != "git":
        return list(argv)
    options, words = _split(argv[1:], _MAIN_OPTIONS_WITH_VALUE, until_first_word=True)
    settings = [value for name, value in options if name == "-c"]
    if sum(len(setting) + 4 for setting in settings) <= _SHOWN_SETTINGS_LENGTH:
        return list(argv)
    others = (word for option in options if option[0] != "-c" for word in option if word)
    return [argv[0], f"[{len(settings)} -c left out]", *others, *words]


def _is_among(value: str, words: Sequence[str]) -> bool:
    # Newer git redacts the password of a URL in its traces.
    halves = (word.partition("<REDACTED>") for word in words)
    return value in words or any(mask and value.startswith(a) and value.endswith(b) for a, mask, b in halves)


def _matches_any(words: Sequence[str], globs: str) -> bool:
    return any(fnmatchcase(word, glob) for glob in globs.split() for word in words)


def canonical_key(key: str) -> str:
    section, subsection, name = split_key(key)
    return ".".join((section.lower(), *[subsection] * (key.count(".") > 1), name.lower()))


def _split(
    arguments: Sequence[str], with_value: Sequence[str], *, until_first_word: bool = False
) -> tuple[list[tuple[str, str]], list[str]]:
    """Options with their values, and the other words."""
    options: list[tuple[str, str]] = []
    words: list[str] = []
    rest = iter(arguments)
    for argument in rest:
        if argument == "--" or (words and until_first_word):
            words += [*[argument] * bool(words and until_first_word), *rest]
        elif not argument.startswith("-"):
            words.append(argument)
        elif argument in with_value:
            options.append((argument, next(rest, "")))
        else:
            name, _, value = argument.partition("=")
            options.append((name, value))
    return options, words
