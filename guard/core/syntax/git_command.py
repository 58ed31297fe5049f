"""Reads git's command lines: their options, the settings that they bring along, and the keys that they write.

The gate imports this for every commit, so it must stay light.
"""

import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from guard.core.syntax.keys import Config, Item, Values, matches_any, split_key

# exact: the command line holds the key and its new value. implied: such a command writes such keys.
Match = Literal["exact", "implied"] | None

# In these lists of options, `?` marks one that takes its value only within the same word.
_MAIN_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env --attr-source --super-prefix"
_CONFIG_OPTIONS = "-f -t --file --type --default --blob --comment --value --url"
_MERGE_OPTIONS = "-m -F -s -X -S? --message --file --strategy --strategy-option --cleanup"
# The commands that make commits or push them, with their options that take a value.
_COMMITTING_OR_PUSHING = {
    "commit": "-m -F -C -c -t -S? -u? --message --file --author --date --template --trailer --fixup --squash "
    "--reuse-message --reedit-message --cleanup --pathspec-from-file",
    "push": "-o --push-option --repo --receive-pack --exec",
    "merge": _MERGE_OPTIONS,
    "pull": _MERGE_OPTIONS,
    "rebase": "-s -X -x -C -S? --onto --exec --strategy --strategy-option",
    "am": "-C -p -S? --directory --exclude --include --resolvemsg",
    "cherry-pick": "-m -X -S? --strategy",
    "revert": "-m -X -S? --strategy",
}
_COMMIT_FLAGS = "--no-verify --verify --dry-run --abort --quit --continue --amend --no-gpg-sign"

_CONFIG_VERBS = ("set", "unset", "remove-section", "rename-section", "get", "list", "edit")
# The older syntax of `git config` has a flag for each verb.
_VERB_OF_FLAG = {
    **{f"--{verb}": verb for verb in _CONFIG_VERBS if verb != "set"},
    **dict.fromkeys(("--get-all", "--get-regexp", "--get-urlmatch", "--get-color", "--get-colorbool"), "get"),
    "--unset-all": "unset",
    "-l": "list",
    "-e": "edit",
}
_CONFIG_SCOPES = ("--global", "--system", "--worktree")
_CONFIG_FLAGS = " ".join((*_VERB_OF_FLAG, *_CONFIG_SCOPES, "--add", "--replace-all"))

_LONGEST_BUNDLE = 30
_MOST_SETTINGS = 100
_LONGEST_PARAMETERS = 10_000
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


class Options(NamedTuple):
    """A command's options in their order, each with its value, and its other words."""

    given: list[tuple[str, str]]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.given)

    def has_only(self, *names: str) -> bool:
        return all(name in names for name, _ in self.given)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.given if name in names]

    def value(self, *names: str) -> str | None:
        """Return the last value of any of these options."""
        values = self.values(*names)
        return values[-1] if values else None


def split_options(words: Sequence[str], valued: str = "", *, flags: str = "", in_front: bool = False) -> Options:
    """Split words as getopt and git do: short options can be bundled, and long ones shortened.

    `valued` lists the options that take a value. Those, and the `flags`, are given their whole names.
    With `in_front`, the first operand ends the options.
    """
    takes_value = valued.split()
    known = [*takes_value, *flags.split()]
    options, rest = Options([], []), iter(words)
    for word in rest:
        if word == "--":
            options.given.append((word, ""))
            options.operands.extend(rest)
        elif word == "-" or not word.startswith("-"):
            options.operands.append(word)
            if in_front:
                options.operands.extend(rest)
        elif word.startswith("--"):
            name, has_value, value = word.partition("=")
            if name not in known:
                name = next((whole for whole in known if whole.startswith(name)), name)
            if name in takes_value and not has_value:
                value = next(rest, "")
            options.given.append((name, value))
        else:
            options.given.extend(_unbundled(word, takes_value, rest))
    return options


def _unbundled(word: str, takes_value: Sequence[str], following: Iterator[str]) -> Iterator[tuple[str, str]]:
    for end, letter in enumerate(word[1:_LONGEST_BUNDLE], 2):
        name, value = f"-{letter}", word[end:]
        if name in takes_value:
            yield name, value or next(following, "")
            return
        if f"{name}?" in takes_value:
            yield name, value
            return
        yield name, ""


class CommandLine(NamedTuple):
    """A git command line, taken apart."""

    command: str  # empty if there is none
    arguments: tuple[str, ...]  # after the command
    main_options: tuple[tuple[str, str], ...] = ()  # before it

    @classmethod
    def of(cls, argv: Sequence[str]) -> "CommandLine":
        """Read a command line that begins with `git`, or with a name such as `git-commit`."""
        program = posixpath.basename(argv[0]) if argv else ""
        if program.startswith("git-"):
            return cls(program.removeprefix("git-"), tuple(argv[1:]))
        options = split_options(argv[1:], _MAIN_OPTIONS, in_front=True)
        command, *arguments = options.operands or [""]
        if options.has("-h", "--help", "--version"):
            command = "help"
        return cls(command, tuple(arguments), tuple(options.given))

    @classmethod
    def parse(cls, command: str, argv: Sequence[str]) -> "CommandLine":
        """Read a command line for which git has said what command it runs."""
        return cls.of(argv)._replace(command=command)

    @property
    def goes_to(self) -> str:
        """The folder that `-C` leads to, as it was typed."""
        return posixpath.join("", *(value for name, value in self.main_options if name == "-C"))

    @property
    def git_dir(self) -> str:
        return dict(self.main_options).get("--git-dir", "")

    @property
    def work_tree(self) -> str:
        return dict(self.main_options).get("--work-tree", "")

    def settings(self, variables: Mapping[str, str], unknown: str = "") -> Config:
        """Return the config for this one command, from `GIT_CONFIG_*`, `-c` and `--config-env`. The last counts.

        `unknown` stands for the value of a variable that is not among these.
        """
        settings = list(_settings_in(variables, unknown))
        for option, value in self.main_options[:_MOST_SETTINGS]:
            if option == "-c":
                settings.append(_setting(value))
            elif option == "--config-env":
                key, _, variable = value.rpartition("=")
                settings.append((canonical_key(key), variables.get(variable, unknown)))
        return tuple(settings)

    def commit_or_push_options(self) -> Options | None:
        """Return the options of a command that really commits or pushes, and None for any other."""
        if self.command not in _COMMITTING_OR_PUSHING:
            return None
        options = split_options(self.arguments, _COMMITTING_OR_PUSHING[self.command], flags=_COMMIT_FLAGS)
        is_dry_run = options.has("--dry-run") or (self.command == "push" and options.has("-n"))
        return None if is_dry_run or options.has("--abort", "--quit", "--help", "-h") else options

    def no_verify_flag(self) -> str:
        """Return `-n` or `--no-verify` if that makes this command skip hooks, and otherwise nothing."""
        options = self.commit_or_push_options()
        if options is None or self.command in ("cherry-pick", "revert"):
            return ""
        found = ""
        for flag, _ in options.given:
            if flag == "--no-verify" or (flag == "-n" and self.command in ("commit", "am")):
                found = flag
            elif flag == "--verify":
                found = ""
        return found

    def config_action(self) -> tuple[str, Options]:
        """Return what `git config` is to do, as a verb of its newer syntax, and the rest of its command line."""
        options = split_options(self.arguments, _CONFIG_OPTIONS, flags=_CONFIG_FLAGS, in_front=True)
        if options.operands and options.operands[0] in _CONFIG_VERBS:
            rest = split_options(options.operands[1:], _CONFIG_OPTIONS, flags=_CONFIG_FLAGS, in_front=True)
            return options.operands[0], Options(options.given + rest.given, rest.operands)
        for flag, _ in options.given:
            if flag in _VERB_OF_FLAG:
                return _VERB_OF_FLAG[flag], options
        return "set" if len(options.operands) > 1 else "get", options

    def config_file(self) -> str:
        """Return `--global`, `--system` or `--worktree`, a path as it was typed, or "" for the repository's config."""
        if self.command != "config":
            return ""
        _, options = self.config_action()
        for scope in _CONFIG_SCOPES:
            if options.has(scope):
                return scope
        return options.value("-f", "--file") or ""

    def removes_ignored_files(self) -> bool:
        """Whether this `git clean` removes ignored files too."""
        options = split_options(self.arguments, "-e --exclude", flags="--dry-run")
        return options.has("-x", "-X") and not options.has("-n", "--dry-run")

    def match(self, key: str, old: Values, new: Values) -> Match:
        """Return how well this command explains that a key went from the old values to the new."""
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
                and matches_any(key, row.keys)
                and (not row.words or any(matches_any(word, row.words) for word in self.arguments))
                and (not row.names_subsection or any(f"/{word}".endswith(f"/{subsection}") for word in self.arguments))
            ):
                return "exact" if sets_url and added else "implied"
        return None

    def _match_config(self, key: str, old: Values, new: Values) -> Match:
        verb, options = self.config_action()
        words = options.operands
        if not words or verb in ("get", "list", "edit"):
            return None
        if verb in ("remove-section", "rename-section"):
            named = words[1:] if new else words[:1]
            return "implied" if any(section_prefix(word) == key.rpartition(".")[0] + "." for word in named) else None
        if canonical_key(words[0]) != key:
            return None
        if verb == "unset":
            return "exact" if len(new) < len(old) else None
        if len(words) < 2 or not new:
            return None
        if options.has("--type", "-t", "--bool", "--int", "--bool-or-int", "--path"):
            return "implied"  # git writes its own spelling of the value
        added = [value for value in new if value not in old] or new
        return "exact" if any(_is_among(value or "", words[1:2]) for value in added) else None


def canonical_key(key: str) -> str:
    """Return a key as git lists it: in lower case, but for its subsection."""
    section, subsection, name = split_key(key)
    if key.count(".") > 1:
        return f"{section.lower()}.{subsection}.{name.lower()}"
    return f"{section.lower()}.{name.lower()}"


def section_prefix(section: str) -> str:
    """Return what the keys of a section, such as `Remote.origin`, begin with."""
    return canonical_key(f"{section}.name").removesuffix("name")


def _setting(text: str) -> Item:
    key, has_value, value = text.partition("=")
    return canonical_key(key), value if has_value else None


def _settings_in(variables: Mapping[str, str], unknown: str) -> Iterator[Item]:
    count = variables.get("GIT_CONFIG_COUNT", "")[:9]
    if count.isdecimal():
        for number in range(min(int(count), _MOST_SETTINGS)):
            if key := variables.get(f"GIT_CONFIG_KEY_{number}"):
                yield canonical_key(key), variables.get(f"GIT_CONFIG_VALUE_{number}", unknown)
    with suppress(ValueError):  # git would not take it either
        yield from map(_setting, shlex.split(variables.get("GIT_CONFIG_PARAMETERS", "")[:_LONGEST_PARAMETERS]))


def setting_positions(argv: Sequence[str]) -> set[int]:
    """Return the positions of git's `-c key=value` in any command line, also behind a wrapper such as `env`."""
    takes_value = (*_MAIN_OPTIONS.split(), "--config")  # the last is `git clone`'s
    found, is_gits = set(), False
    for index, (previous, argument) in enumerate(zip(["", *argv], argv, strict=False)):
        if not is_gits:
            is_gits = posixpath.basename(argument) == "git" and (previous == "--" or not previous.startswith("-"))
        elif previous in ("-c", "--config") and "=" in argument:
            found.add(index)
        else:
            is_gits = argument.startswith("-") or argument == "clone" or previous in takes_value
    return found


def without_leading_settings(argv: Sequence[str]) -> list[str]:
    """Return a command line to show. Tools start git with so many `-c` flags that its command would be cut off."""
    if not argv or posixpath.basename(argv[0]) != "git":
        return list(argv)
    options = split_options(argv[1:], _MAIN_OPTIONS, in_front=True)
    settings = options.values("-c")
    if sum(len(f" -c {setting}") for setting in settings) <= _SHOWN_SETTINGS_LENGTH:
        return list(argv)
    others = (word for name, value in options.given if name != "-c" for word in (name, value) if word)
    return [argv[0], f"[{len(settings)} -c left out]", *others, *options.operands]


def _is_among(value: str, words: Sequence[str]) -> bool:
    # Newer git redacts the password of a URL in its traces.
    halves = (word.partition("<REDACTED>") for word in words)
    return value in words or any(mask and value.startswith(a) and value.endswith(b) for a, mask, b in halves)
