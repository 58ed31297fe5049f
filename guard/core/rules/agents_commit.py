"""The rules of the group `checks` that go by how git was called: flags, settings, identity and signing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from guard.core.model.baseline import Policy
from guard.core.syntax.git_command import CommandLine, Options
from guard.core.syntax.keys import Values, truth
from guard.core.text.redact import safe_text

Keys = Mapping[str, Values]

IDENTITY_RULE = "identity:"  # an allow rule of this form names an address
FIX_WHAT_FAILS = "If a check fails, fix what it reports, or tell the user if you cannot."

_SERIES = ("rebase", "cherry-pick", "revert")
# What a series passes to the `git commit` that it starts by itself, as opposed to one behind `--exec`.
_SERIES_OWN_COMMIT = r"(-n )?(--amend )?(-S|--no-gpg-sign)"
_HOOKS_OF_COMMAND = {
    "commit": ("pre-commit", "commit-msg"),
    "merge": ("pre-merge-commit", "commit-msg"),
    "am": ("applypatch-msg", "pre-applypatch"),
    "push": ("pre-push",),
}
CHECKING_HOOKS = tuple(dict.fromkeys(name for names in _HOOKS_OF_COMMAND.values() for name in names))


class Breach(NamedTuple):
    """Why an agent may not go on, and what works instead. The text is already redacted and escaped."""

    rule: str  # its id, within the group `checks`
    why: str
    instead: str
    address: str = ""  # the one that is not approved
    is_routine: bool = False  # no choice of the agent's, and one that it can mend by itself, so it raises no alert


def as_typed(line: CommandLine, parent: CommandLine | None) -> CommandLine:
    """Return the command that the caller gave. `parent` is the git that has started this one, if any.

    A series passes `-n` and `--no-gpg-sign` to its own children, whatever the caller has asked for.
    """
    if parent is None or parent.command not in _SERIES:
        return line
    is_own_commit = line.command == "commit" and re.match(_SERIES_OWN_COMMIT, " ".join(line.arguments[:3]))
    return parent if is_own_commit or line.command in ("merge", "am") else line


def checking_hooks(line: CommandLine) -> tuple[str, ...]:
    """Return the hooks that may stop this command. A series runs none of them."""
    is_commit = line.command == "merge" and _options(line).has("--continue")
    return _HOOKS_OF_COMMAND.get("commit" if is_commit else line.command, ())


def _options(line: CommandLine) -> Options:
    return line.commit_or_push_options() or Options([], [])


def skipped_by_flag(line: CommandLine, skipped: Sequence[str], agent: str) -> Iterator[Breach]:
    """Yield the breach of a flag that skips hooks. `skipped` are the checking hooks that the project has."""
    if skipped and (flag := line.no_verify_flag()):
        instead = f"Run `git {line.command}` without {flag}. {FIX_WHAT_FAILS}"
        if agent == "aider":
            instead = "Start Aider with --git-commit-verify, or put `git-commit-verify: true` into ~/.aider.conf.yml."
        yield Breach("no-verify", f"{flag} skips this project's {' and '.join(skipped)} check.", instead)


def hook_files_switched_off(agent: str, command: str) -> Breach:
    """Gemini CLI sets `core.hooksPath` to nothing in its shells, through `GIT_CONFIG_COUNT`.

    `git -c` would outrank that, but not for the dispatcher, and not inside a script.
    """
    why = f"{agent} switches git's hook files off in its shells, so the project's checks would not run."
    instead = f"Put GIT_CONFIG_COUNT=0 before the command or script, each time: GIT_CONFIG_COUNT=0 git {command} ..."
    return Breach("hooks-setting", why, instead, is_routine=True)


def last_value(keys: Keys, key: str) -> str:
    return keys.get(key, ("",))[-1] or ""


def _plain(address: str) -> str:
    return address.strip(" \t\n<>").lower()


def _address(role: str, keys: Keys, variables: Mapping[str, str]) -> str | None:
    """Return the address that git gives the author or the committer. None if it makes one up from the host's name."""
    given = variables.get(f"GIT_{role.upper()}_EMAIL", last_value(keys, f"{role}.email") or None)
    if given is None:
        given = last_value(keys, "user.email") if "user.email" in keys else variables.get("EMAIL") or None
    return given and _plain(given)


def _keeps_author(line: CommandLine, *, concludes_pick: bool) -> bool:
    """Whether git takes the author from an earlier commit or from a patch."""
    if line.command != "commit":
        return line.command not in ("merge", "revert")
    options = _options(line)
    if options.has("--author") or any(name.startswith("--res") for name, _ in options.given):  # --reset-author
        return False
    return concludes_pick or options.has("--amend", "-C", "-c", "--reuse-message", "--reedit-message")


class Signature(NamedTuple):
    """What decides whose name a commit carries, and whether it is signed."""

    line: CommandLine
    approved: Keys  # the config without what the caller has brought along
    in_force: Keys
    variables: Mapping[str, str]
    concludes_pick: bool
    login: str  # the user's name on this machine

    def breaches(self, policy: Policy) -> Iterator[Breach]:
        again = f"Run `git {self.line.command}`"
        if self.line.command in (*_SERIES, "am", "merge"):
            again = f"Run `git {self.line.command} --abort` if it has stopped half way, then `git {self.line.command}`"
        usual = _address("author", self.approved, {})
        for address in self._unapproved_addresses(policy):
            why = f"nobody has approved the address <{safe_text(address)[:200]}> for this checkout."
            instead = f"{again} with no address of your own, in flags or in variables. It then commits as "
            instead += f"<{safe_text(usual or '')}>."
            if not usual:
                instead = "Git has no address here. Ask the user to set user.email."
            yield Breach("identity", why, instead, address)
        if _signs(self.approved) and not self._is_signed():
            instead = f"{again} with signing left on. If signing fails, tell the user."
            yield Breach("unsigned", "this project signs its commits, and this one would be unsigned.", instead)

    def _unapproved_addresses(self, policy: Policy) -> list[str]:
        approved = {_address(role, self.approved, {}) for role in ("author", "committer")}
        allowed = (rule.glob for rule in policy.allow if rule.glob.startswith(IDENTITY_RULE))
        approved |= {_plain(glob.removeprefix(IDENTITY_RULE)) for glob in allowed}
        used = [_address("committer", self.in_force, self.variables)]
        if not _keeps_author(self.line, concludes_pick=self.concludes_pick):
            author = _address("author", self.in_force, self.variables)
            is_made_up = None in approved and used == [None] and (author or "").startswith(f"{self.login.lower()}@")
            used.append(None if is_made_up else author)
        return list(dict.fromkeys(address or "" for address in used if address not in approved))

    def _is_signed(self) -> bool:
        is_signed = _signs(self.in_force)
        for name, _ in _options(self.line).given:
            if name == "--no-gpg-sign":
                is_signed = False
            elif name == "-S" or name.startswith("--gpg"):
                is_signed = True
        return is_signed


def _signs(keys: Keys) -> bool:
    return truth(keys.get("commit.gpgsign", ("false",))[-1]) is not False
