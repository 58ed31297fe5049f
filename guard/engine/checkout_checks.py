"""Whether one checkout's checks are there, and are the code and settings that were committed or approved."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from guard.core.model.snapshot import MAX_FILE_BYTES, SMALL_FILE_BYTES, Repo, digest_of, folders_holding, is_within
from guard.core.rules import file_rules, managers
from guard.core.rules.agents_commit import Breach, last_value
from guard.core.rules.checks import Check, configured_checks
from guard.core.rules.gate import without_call
from guard.core.rules.hooks import HOOK_NAMES, manager_of
from guard.core.text.redact import safe_text
from guard.core.text.shell import quote
from guard.engine.gate_coverage import Checkout
from guard.engine.inspection import Inspection
from guard.engine.manager_settings import ManagerSettings
from guard.engine.project_checks import HookReader, husky_install
from guard.git.committed import Blob, Committed
from guard.git.effective import git_has_config_hooks
from guard.system.files import names_in, read_or_empty


def _text(path: str) -> bytes:
    return read_or_empty(path, SMALL_FILE_BYTES, follow=True)


class CheckoutChecks:
    """The hooks with these `names` in one checkout. `repo` is the submodule, if the checkout is one's."""

    def __init__(
        self, inspection: Inspection, repo: Repo, checkout: Checkout, names: Sequence[str], committed: Committed
    ) -> None:
        self._inspection, self._approved = inspection, inspection.baseline.snapshot
        self._repo, self._checkout, self._names, self._committed = repo, checkout, names, committed
        self._top, self._folder = checkout.path, checkout.hooks.folder
        self._is_husky = os.path.basename(self._folder) == "_"
        self._in_files = HookReader(repo).checks_named(self._folder, names)

    @cached_property
    def in_files(self) -> list[Check]:
        """The checks that git runs from the hooks folder."""
        return [check for check in self._in_files if check.fault not in ("no run bit", "dangling link")]

    @cached_property
    def in_config(self) -> list[Check]:
        found = [check for name, check in configured_checks(self._checkout.hooks.keys).items() if name in self._names]
        return found if found and git_has_config_hooks() else []

    @cached_property
    def _code(self) -> bytes:
        commands = (os.fsencode(last_value(self._checkout.hooks.keys, check.source)) for check in self.in_config)
        return b"\n".join((*(_text(check.source) for check in self.in_files), *commands))

    @cached_property
    def _managers(self) -> set[str]:
        husky = {"husky"} if self._is_husky and self.in_files else set()
        return managers.managers_called_by(self._code) | husky

    @cached_property
    def _settings(self) -> ManagerSettings:
        return ManagerSettings(self._top, self._managers, self._code)

    def is_skipped_by(self, switch: str, value: str) -> bool:
        settings = self._settings.whole_text(self._committed)
        return managers.switch_has_effect(switch, value, self._managers, self._code, settings)

    def _name_of(self, path: str) -> str:
        """Return a working file's path from the top of this checkout, or "" for any other."""
        is_working_file = is_within(os.path.dirname(path), self._top) and not is_within(path, self._repo.git_dir)
        return path[len(self._top) + 1 :] if is_working_file else ""

    def _name_behind_links(self, name: str) -> str:
        return self._name_of(os.path.realpath(f"{self._top}/{name}"))

    @cached_property
    def _hook_files(self) -> list[str]:
        """Where the hooks are or would be, and where those that are links lead."""
        folders = [self._folder, os.path.dirname(self._folder)] if self._is_husky else [self._folder]
        paths = [f"{folder}/{name}" for folder in map(os.path.realpath, folders) for name in self._names]
        targets = map(os.path.realpath, (*paths, *(check.source for check in self._in_files)))
        return list(dict.fromkeys((*paths, *targets)))

    @cached_property
    def _code_folder(self) -> str:
        return os.path.realpath(os.path.dirname(self._folder) if self._is_husky else self._folder)

    @cached_property
    def _tracked(self) -> dict[str, Blob]:
        settings = self._settings
        names = [*map(self._name_of, self._hook_files), *(settings.files or settings.possible_files)]
        names += (*settings.overrides, *settings.parts(self._names))
        names += map(self._name_behind_links, (*settings.files, *settings.overrides))
        tracked = self._committed.files_at(list(dict.fromkeys(filter(None, names))))
        if folder := self._name_of(self._code_folder):
            beside = self._committed.files_at([folder]).items()
            tracked |= {name: blob for name, blob in beside if self._is_helper(f"{self._top}/{name}")}
        return tracked

    def _is_helper(self, path: str) -> bool:
        """Whether a file lies beside the hooks, and they name it or its folder. Other scripts may lie there too."""
        first = path.removeprefix(f"{self._code_folder}/").partition("/")[0]
        is_named = os.fsencode(first.removesuffix(".py")) in self._code or first.removesuffix(".d") in self._names
        return is_within(path, self._code_folder) and first not in HOOK_NAMES and is_named

    def missing(self, variables: Mapping[str, str]) -> Iterator[Breach]:
        """Yield what keeps a check from running that this checkout should have. An older branch may have none."""
        for name in self._tracked:
            if not os.path.lexists(f"{self._top}/{name}"):
                yield _missing(f"{name} is not in this checkout", self._checking_out(name))
        for check in self._in_files:
            if check.fault == "no husky files":
                yield _missing(f"husky's {self._name_of(check.needs) or check.needs} is missing", self._mend(check))
            elif manager := self._absent_manager(check, variables):
                yield _missing(f"{check.name} cannot find {manager}", self._installing(manager))
        if not self._is_husky or not os.path.exists(f"{self._repo.primary}/{self._name_of(self._folder)}/h"):
            yield from self._missing_ignored_hooks()
        yield from self._missing_submodule()
        yield from self._missing_untracked_settings()

    def _missing_submodule(self) -> Iterator[Breach]:
        """Yield the submodule that holds the hooks, if it is empty, as it is in a new worktree."""
        folders = set()
        for path in filter(self._name_of, self._hook_files):
            while not os.path.lexists(path):
                path = os.path.dirname(path)
            folders.add(path)
        for folder in folders:
            name = self._name_of(folder)
            if name and os.path.isdir(folder) and not names_in(folder) and self._committed.is_submodule(name):
                yield _missing(f"the submodule {name} is empty here", f"git submodule update --init {quote(name)}")

    def _missing_untracked_settings(self) -> Iterator[Breach]:
        """Yield the settings that the primary keeps out of version control, if this checkout has none."""
        git_dir, primary = self._repo.git_dir, self._repo.primary
        if not primary or self._settings.files or self._settings.overrides:
            return
        there = ManagerSettings(primary, self._managers, self._code)
        names = [*there.files, *there.overrides]
        if names and not Committed(git_dir, primary, git_dir, f"{git_dir}/index").files_at(names):
            steps = [f"mkdir -p {quote(folder)}" for folder in {*map(os.path.dirname, names)} - {""}]
            steps += (f"cp {quote(f'{primary}/{name}')} {quote(name)}" for name in names)
            yield _missing(f"{names[0]} is not in this checkout", " && ".join(steps))

    def _missing_ignored_hooks(self) -> Iterator[Breach]:
        for name in filter(None, (self._name_of(f"{self._folder}/{hook}") for hook in self._names)):
            primarys = f"{self._repo.primary}/{name}"
            is_expected = primarys in self._approved.hidden and self._approved.entries[primarys].runnable
            if is_expected and not os.access(f"{self._top}/{name}", os.X_OK):
                source, folder = os.path.dirname(primarys), quote(os.path.dirname(name))
                copy = f"mkdir -p {folder} && cp -pR {quote(source)}/. {folder}"
                yield _missing(f"{name} is not in this checkout", copy)

    def _mend(self, check: Check) -> str:
        is_in_surface = any(is_within(check.needs, root.path) for root in self._approved.roots)
        if is_in_surface:
            return f"guard allow -- {husky_install(check, self._checkout._replace(path=self._repo.primary))}"
        return husky_install(check, self._checkout)

    def _checking_out(self, name: str) -> str:
        if not self._committed.is_sparse:
            return f"git restore --ignore-skip-worktree-bits {quote(name)}"
        command = f"git sparse-checkout add {quote(os.path.dirname(name) or name)}"
        if self._is_husky and not os.path.isdir(self._folder):
            command += f" && {self._mend(Check(name, f'{self._top}/{name}'))}"
        return command

    def _absent_manager(self, check: Check, variables: Mapping[str, str]) -> str:
        """Return the manager that a shim will not find. Lefthook's then says so, and lets the commit pass."""
        manager = manager_of(shim := _text(check.source))
        if manager in (None, "husky") or check.fault or (manager == "lefthook" and variables.get("LEFTHOOK_BIN")):
            return ""
        places = [*managers.programs_named_in(shim), *(f"{each}/{manager}" for each in os.get_exec_path(variables))]
        if any(os.access(os.path.join(self._top, place), os.X_OK) for place in places):
            return ""
        if manager == "lefthook":
            manifests = (_text(f"{self._top}/{name}") for name in managers.LEFTHOOK_MANIFESTS)
            packages = (f"{self._top}/{name}" for name in managers.LEFTHOOK_PACKAGES)
            if any(map(os.path.exists, packages)) or any(b"lefthook" in text for text in manifests):
                return ""
        return manager or ""

    def _installing(self, manager: str) -> str:
        return "npm install" if manager.encode() in _text(f"{self._top}/package.json") else f"pipx install {manager}"

    def edited(self, variables: Mapping[str, str]) -> Iterator[Breach]:
        """Yield the hook code and settings that nobody will review: neither committed, nor approved."""
        for name, blob in self._tracked.items():
            if os.path.isfile(f"{self._top}/{name}") and self._differs(name, blob) and not self._is_approved(name):
                restore = f"git restore --ignore-skip-worktree-bits {quote(name)}"
                instead = f"If it is yours, commit it for a reviewer to see, or run `{restore}`. If not, ask the user."
                yield _edited(f"{name} has an edit that is not committed", instead)
        yield from self._untracked_settings()
        config_home = variables.get("XDG_CONFIG_HOME") or f"{variables.get('HOME')}/.config"
        if "husky" in self._managers and managers.switches_husky_off(_text(path := f"{config_home}/husky/init.sh")):
            why = f"{safe_text(path)} switches husky off."
            yield Breach("manager-switch", why, "If you wrote that line, take it out. Otherwise ask the user.")
        yield from self._edited_ignored_hooks()
        yield from self._edited_elsewhere()

    def _differs(self, name: str, blob: Blob) -> bool:
        path = f"{self._top}/{name}"
        is_run_directly = (path in self._hook_files and not self._is_husky) or self._is_helper(path)
        if blob.mode & 0o100 and is_run_directly and not os.access(path, os.X_OK):
            return True
        return not blob.is_at(path)

    def _is_approved(self, name: str) -> bool:
        """Whether the file is as its namesake in the primary was approved."""
        path, entry = f"{self._top}/{name}", self._approved.entries.get(f"{self._repo.primary}/{name}")
        if entry and entry.kind == "link":
            entry = self._approved.entries.get(entry.target)
        if entry is None or entry.runnable != os.access(path, os.X_OK):
            return False
        return entry.digest == digest_of(read_or_empty(path, MAX_FILE_BYTES, follow=True))

    def _lies_in_submodule(self, name: str) -> bool:
        return any(map(self._committed.is_submodule, folders_holding(name)))

    def _untracked_settings(self) -> Iterator[Breach]:
        watched = {root.path for root in self._approved.roots}
        files, overrides = self._settings.files, self._settings.overrides
        for name in (*files, *overrides):
            primarys = f"{self._repo.primary}/{name}"
            target = self._name_behind_links(name)
            is_versioned = name in self._tracked and (target in self._tracked or self._lies_in_submodule(target))
            if is_versioned or self._is_approved(name):
                continue
            # An owner may keep the only settings out of version control, or have overrides that are older than
            # their place in the surface.
            may_be_owners = files == [name] or (name in overrides and primarys not in watched)
            why = f"{name} is neither committed nor approved"
            if not (may_be_owners and os.path.exists(primarys)):
                yield _edited(why, f"If you made it, run `rm {quote(name)}`. Otherwise ask the user.")
            elif _text(primarys) != _text(f"{self._top}/{name}"):
                copy = f"cp {quote(primarys)} {quote(name)}"
                yield _edited(why, f"If you made it, run `{copy}`. Otherwise ask the user.")

    def _edited_ignored_hooks(self) -> Iterator[Breach]:
        """Yield the edits to a worktree's ignored hooks. In the primary, the surface covers them."""
        if self._top == self._repo.primary or not self.in_files:
            return
        hooks = [*(check.name for check in self.in_files), *(["h"] if self._is_husky else [])]
        for hook in hooks:
            path = f"{self._folder}/{hook}"
            name = self._name_of(path)
            is_ignored = f"{self._repo.primary}/{name}" in self._approved.hidden
            if not is_ignored or name in self._tracked or not os.path.exists(path) or self._is_approved(name):
                continue
            # This branch may have another release of husky than the primary.
            text = without_call(_text(path), hook)
            if manager_of(text) != "husky" and text != (_text(f"{self._top}/node_modules/husky/husky") or None):
                copy = f"cp -p {quote(f'{self._repo.primary}/{name}')} {quote(name)}"
                yield _edited(f"{name} is not the approved one", f"Run: {copy}")

    def _edited_elsewhere(self) -> Iterator[Breach]:
        """Yield the edits to the primary's hook code, which a worktree runs through a link or an absolute path."""
        for finding in self._inspection.findings:
            is_run = finding.path in self._hook_files or self._is_helper(finding.path)
            if finding.rule in file_rules.UNCOMMITTED_RULES and is_run and not self._name_of(finding.path):
                restore = f"git -C {quote(self._repo.primary)} restore {quote(finding.path)}"
                instead = f"If the edit is yours, run `{restore}`. Otherwise ask the user to commit or approve it."
                yield _edited(f"{finding.path} has an edit that is not committed", instead)


def _missing(why: str, command: str) -> Breach:
    why = f"the project's checks do not run: {safe_text(why)}."
    if command.startswith("guard allow"):
        return Breach("missing-hooks", why, f"The owner can run: {command}")
    return Breach("missing-hooks", why, f"Run: {command}", is_routine=True)


def _edited(why: str, instead: str) -> Breach:
    return Breach("edited-hooks", f"{safe_text(why)}, and it decides which checks run.", instead)
