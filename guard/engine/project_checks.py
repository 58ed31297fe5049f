"""Reads each checkout's checks for `core/rules/checks.py`, and says how to mend one that cannot run. It runs none."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from guard.core.errors import GuardError
from guard.core.model.facts import Facts
from guard.core.model.finding import Finding
from guard.core.model.snapshot import SMALL_FILE_BYTES, Entry, Repo, is_within
from guard.core.rules.checks import Check, Checks, checks_of_checkout, configured_checks, with_lost_checks
from guard.core.rules.gate import CHAINED_HOOKS, chaining_hook, own_hook, without_call
from guard.core.rules.hooks import HOOK_NAMES, manager_of
from guard.core.text.redact import escape, safe_text
from guard.core.text.shell import quote
from guard.engine.gate_coverage import Checkout
from guard.git import locate
from guard.git.effective import git_has_config_hooks, global_values, settings_from
from guard.system.files import read_or_empty

_MOST_CHECKOUTS_NAMED = 3


class HookReader:
    """One repository's hooks as they are on disk, or as they are on one side of some findings."""

    def __init__(self, repo: Repo) -> None:
        self.repo = repo
        self._files: dict[str, tuple[Entry | None, Facts]] = {}  # in place of what is on disk, by absolute path
        self._keys: list[tuple[Finding, Literal["old", "new"]]] = []
        self._folders: dict[str, Checks] = {}

    def assume(self, side: Literal["old", "new"], owner: Repo, findings: Iterable[Finding], facts: Facts) -> None:
        """Take one side of the findings for what is on disk. `owner` is where they were found."""
        for finding in findings:
            state = finding.old if side == "old" else finding.new
            if finding.key is None:
                self._files[owner.absolute(finding.path)] = state if isinstance(state, Entry) else None, facts
            elif finding.key == "core.hookspath" or finding.key.startswith("hook."):
                self._keys.append((finding, side))

    def checks(self, checkout: Checkout, primary: Checkout) -> list[Check]:
        """Return every check that the checkout has or should have, each with its fault."""
        default = self._in_folder(self.repo.absolute("hooks"))
        return checks_of_checkout(self.in_reach(checkout), self.in_reach(primary), default)

    def in_reach(self, checkout: Checkout) -> Checks:
        hooks = self.seen_from(checkout).hooks
        configured = configured_checks(hooks.keys) if git_has_config_hooks() else {}
        return {**configured, **self._in_folder(hooks.folder)}

    def seen_from(self, checkout: Checkout) -> Checkout:
        """Return the checkout with the assumed keys, where git now reads the value of their other side."""
        keys = dict(checkout.hooks.keys)
        for finding, side in self._keys:
            old, new = (() if isinstance(values, Entry) else values or () for values in (finding.old, finding.new))
            wanted, other = (old, new) if side == "old" else (new, old)
            if finding.key and checkout.hooks.keys.get(finding.key, ())[-1:] == other[-1:]:
                keys[finding.key] = wanted
        keys = {key: values for key, values in keys.items() if values}
        return checkout._replace(hooks=settings_from(keys, self.repo, checkout.path))

    def exists(self, path: str) -> bool:
        return self.entry(path) is not None if path in self._files else os.path.lexists(path)

    def entry(self, path: str) -> Entry | None:
        """Return the assumed state of a file that a finding is about."""
        return self._files[path][0] if path in self._files else None

    def checks_named(self, folder: str, names: Iterable[str]) -> list[Check]:
        return [check for name in names if (check := self._check_at(folder, name))]

    def _in_folder(self, folder: str) -> Checks:
        if folder not in self._folders:
            self._folders[folder] = {check.name: check for check in self.checks_named(folder, sorted(HOOK_NAMES))}
        return self._folders[folder]

    def _check_at(self, folder: str, name: str) -> Check | None:
        path = f"{folder}/{name}"
        text = self._text(path)
        is_shim = manager_of(without_call(text, name)) == "husky"
        script = f"{os.path.dirname(folder)}/{name}"
        if os.path.basename(folder) == "_" and (is_shim or text == own_hook(name) or not self.exists(path)):
            # Husky's shim has `h` run the script beside its folder, with or without a run bit.
            if not self.exists(script):
                return None
            missing = [each for each in (path, f"{folder}/h") if not self.exists(each)]
            if missing or not (is_shim and self._is_runnable(path)):
                return Check(name, script, "no husky files", missing[0] if missing else path)
            return Check(name, script, None if self._leads_somewhere(script) else "dangling link")
        if text == chaining_hook(name):
            path = self.repo.absolute(f"{CHAINED_HOOKS}/{name}")
        return self._check_in_file(name, path) if self.exists(path) and text != own_hook(name) else None

    def _check_in_file(self, name: str, path: str) -> Check:
        if not self._leads_somewhere(path):
            return Check(name, path, "dangling link")
        if not self._is_runnable(path):
            return Check(name, path, "no run bit")
        text = self._text(path)
        shebang = re.match(rb"#![ \t]*([^ \t\n\0]+)(.*)", text)
        if shebang and shebang[0].endswith(b"\r"):
            return Check(name, path, "windows line ends")
        if shebang and not os.path.exists(program := os.fsdecode(shebang[1])):
            return Check(name, path, "no interpreter", program)
        helper = f"{os.path.dirname(path)}/_/husky.sh"  # which each hook of husky 8 reads first
        if re.search(rb'(?m)^\. .*\)/_/husky\.sh"', text) and not self.exists(helper):
            return Check(name, path, "no husky files", helper)
        return Check(name, path)

    def _followed(self, path: str) -> str:
        entry = self.entry(path)
        if entry and entry.kind == "link":
            return entry.target
        return os.path.realpath(path) if path not in self._files and os.path.islink(path) else path

    def _leads_somewhere(self, path: str) -> bool:
        target = self._followed(path)
        return self.exists(target) if target in self._files else os.path.exists(target)

    def _is_runnable(self, path: str) -> bool:
        entry = self.entry(target := self._followed(path))
        return entry.runnable if entry else os.access(target, os.X_OK)

    def _text(self, path: str) -> bytes:
        path = self._followed(path)
        if path not in self._files:
            return read_or_empty(path, SMALL_FILE_BYTES, follow=True)
        entry, facts = self._files[path]
        return facts.content(entry) if entry and entry.kind == "file" and entry.size <= SMALL_FILE_BYTES else b""


def broken_checks(
    checkouts: Sequence[Checkout], now: HookReader, before: HookReader | None = None
) -> Iterator[tuple[Check, list[Checkout]]]:
    """Return each check that cannot run, with the checkouts that share its fault. `checkouts[0]` is the primary."""
    broken: dict[tuple[Check, str], list[Checkout]] = {}
    for checkout in checkouts:
        checks = now.checks(checkout, checkouts[0])
        if before:
            earlier = before.in_reach(checkout).values()
            checks = with_lost_checks(checks, earlier, {c.source for c in earlier if now.exists(c.source)})
        seen = now.seen_from(checkout)
        for check in checks:
            if check.fault:
                broken.setdefault((check, seen.hooks.folder), []).append(seen)
    return ((check, where) for (check, _), where in broken.items())


def explain(check: Check, where: Sequence[Checkout], now: HookReader, put_back: str = "") -> GuardError:
    """Say why a check cannot run, and how to mend it. `put_back` is a command that writes a removed hook again."""
    places = ", ".join(escape(checkout.path) for checkout in where[:_MOST_CHECKOUTS_NAMED])
    if len(where) > _MOST_CHECKOUTS_NAMED:
        places += f" and {len(where) - _MOST_CHECKOUTS_NAMED:,} more"
    why, fix = _cause_and_fix(check, where[0], now, put_back)
    return GuardError(f"The hook {check.name} will not run in {places}: {safe_text(why)}.", fix)


def _cause_and_fix(check: Check, checkout: Checkout, now: HookReader, put_back: str) -> tuple[str, str]:
    source, typed = check.source, quote(check.source)
    allow = f"cd {quote(checkout.path)} && guard allow --"
    match check.fault:
        case "no run bit":
            return f"{source} has no run bit", f"Run: {allow} chmod +x {typed}"
        case "dangling link":
            return f"{source} is a link that leads nowhere", f"Put its target back, or run: {allow} rm {typed}"
        case "windows line ends":
            return f"{source} has Windows line ends", f"Run: {allow} perl -pi -e 's/\\r$//' {typed}"
        case "no interpreter":
            return f"{check.needs} is gone", f"Install the hook again, or correct the first line of {typed}"
        case "no husky files":
            return f"husky's {check.needs} is missing or cannot run", f"Run: {allow} {husky_install(check, checkout)}"
        case "removed":
            later = f". Once it is approved, run: {allow} {put_back}" if put_back else ""
            restore = f"guard restore {quote(now.repo.path)}"
            return f"{source} is removed", f"To keep it, do not approve this, and use `{restore}`{later}"
        case _:
            why = f"git looks in {checkout.hooks.folder}, and not at {source}"
            return why, _bringing_into_sight(check, checkout, now, allow)


def husky_install(check: Check, checkout: Checkout) -> str:
    command = "npx husky install" if check.needs.endswith("/husky.sh") else "npx husky"  # husky 8, or later
    folder = os.path.relpath(os.path.dirname(check.source), checkout.path)
    return command if folder == ".husky" else f"{command} {quote(folder)}"


def _bringing_into_sight(check: Check, checkout: Checkout, now: HookReader, allow: str) -> str:
    repo, folder, home = now.repo, checkout.hooks.folder, os.path.dirname(check.source)
    if home == f"{checkout.path}/.husky":
        return f"Run: {allow} {husky_install(check, checkout)}"
    destination = quote(os.path.dirname(folder) if os.path.basename(folder) == "_" else folder)
    copy = f"{allow} sh -c " + quote(f"mkdir -p {destination} && cp -p {quote(check.source)} {destination}")
    is_in_primarys_tree = is_within(home, repo.primary) and not is_within(home, repo.git_dir)
    if is_in_primarys_tree and checkout.path != repo.path and is_within(folder, checkout.path):
        return f"Merge the branch that has it, or run: {copy}"
    if now.in_reach(checkout) or now.exists(f"{folder}/h"):  # other hooks run from there
        return f"Run: {copy}"
    if home != repo.absolute("hooks"):
        return f"Run: {allow} git config core.hooksPath {quote(home.removeprefix(f'{checkout.path}/'))}"
    return f"Run: {allow} git config{_scope_of_hooks_path(repo, checkout)} --unset core.hooksPath"


def _scope_of_hooks_path(repo: Repo, checkout: Checkout) -> str:
    """The option of `git config` for the file that the value in force comes from."""
    git_dir = locate.git_dir_named_by(checkout.path) or repo.git_dir
    if b"hookspath" in read_or_empty(f"{git_dir}/config.worktree", SMALL_FILE_BYTES).lower():
        return " --worktree"
    is_global = checkout.hooks.keys.get("core.hookspath", ())[-1:] == global_values(git_dir, "core.hookspath")[-1:]
    return " --global" if is_global else ""
