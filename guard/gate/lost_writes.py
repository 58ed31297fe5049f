"""Finds the lost writes without which this commit or push goes differently. It only reads."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from guard.core.decision.lost_writes import CAN_DO_DAMAGE, Effect, Kind, LostWrite, Push, would_steer
from guard.core.errors import GuardError
from guard.core.model.reach import Operation
from guard.core.model.snapshot import Repo
from guard.core.syntax.keys import split_key
from guard.core.text.redact import escape
from guard.engine.lost_writes import DECLINED, EVERYTHING, MENTION, STAGED, Told, text_named, texts_of
from guard.gate.caller import Caller
from guard.gate.calling_git import GateProcess, named_destination
from guard.git import locate
from guard.git.effective import effective_config
from guard.git.staged import Attributes, Staged, staged_in
from guard.git.view import beside_global_config
from guard.store.incidents import describe_failure
from guard.store.store import Store
from guard.system.files import stamp_of
from guard.system.processes import ancestors, arguments_of


class Objection(NamedTuple):
    """Why one lost write stops this commit or push."""

    lost: LostWrite
    kind: Kind
    paths: Sequence[str] = ()
    running: str = ""  # the script or tool call for whose life it lasts
    to_unstage: Sequence[str] = ()  # files and folders that hold the paths, if it lasts while they are staged

    @property
    def is_lasting(self) -> bool:
        return bool(self.to_unstage)

    @property
    def topic(self) -> str:
        return self.kind.replace(" ", "-")


class Review:
    """One commit or push, held against the lost writes of its repository and of the global config."""

    def __init__(self, store: Store, repos: Sequence[Repo], operation: Operation, gate: GateProcess) -> None:
        self._repo, self._operation, self._gate = repos[0], operation, gate
        self._git_dir = locate.git_dir_named_by(gate.checkout) or self._repo.git_dir
        self._common_dir = locate.common_dir_of(self._git_dir)
        self._submodule, self._checkout = "", gate.checkout
        is_submodule = "/modules/" in self._common_dir.removeprefix(self._repo.git_dir)
        if is_submodule and (around := locate.locate(gate.checkout)):
            self._submodule, self._checkout = self._common_dir, around.checkout  # writers are known by that checkout
        self._caller = Caller(store, self._repo, gate)
        self.is_agent = self._caller.agent is not None
        self.told = Told(store, self._repo, self._checkout, is_agent=self.is_agent)
        checkouts = {self._checkout, *self._caller.checkouts}
        found = [lost for repo in repos for lost in store.lost_writes.load(repo.id, checkouts)]
        self._lost = [lost for lost in found if self._may_be_callers(lost)]
        with ExitStack() as self._cleanup:
            self.objections = [each for lost in self._lost for each in self._objections_of(lost)]

    @property
    def unmentioned(self) -> list[LostWrite]:
        """What was undone of this checkout's writes, without a word to it so far."""
        undone = (lost for lost in self._lost if lost.checkout == escape(self._checkout) and not lost.was_kept_out)
        return [lost for lost in undone if not self.told.of(lost, MENTION) and not self.is_callers_undoing(lost)]

    def is_callers_undoing(self, lost: LostWrite) -> bool:
        return lost.is_for_agents and not self.is_agent

    def _is_from_elsewhere(self, lost: LostWrite) -> bool:
        return lost.checkout not in (None, escape(self._checkout))

    def _may_be_callers(self, lost: LostWrite) -> bool:
        is_from_elsewhere = self._is_from_elsewhere(lost)
        if is_from_elsewhere and not self._caller.has_come_from(lost):
            return False
        if self.is_callers_undoing(lost):
            # A person who undid it knows of that, but not of what an agent has staged since.
            has_met_an_agent = lost.by_agent or any(self.told.of(lost, effect.kind) for effect in lost.effects)
            return self._operation == "commit" and has_met_an_agent and not self.told.of(lost, STAGED)
        if self.told.of(lost, EVERYTHING):
            return False
        is_by_agent_anywhere = lost.checkout is None and lost.by_agent
        if is_by_agent_anywhere and not self.is_agent:
            return False
        if is_from_elsewhere or self._checkout == self._repo.primary:
            return True
        # An agent that was seen in no linked worktree, or a write that is older than this one, concerns it only
        # if the writer's script has come here since.
        pointer = stamp_of(f"{self._checkout}/.git")
        is_newer = pointer is not None and pointer.written_at > lost.time
        if is_newer or (is_by_agent_anywhere and self._repo.primary):
            return bool(self._caller.running_since(lost))
        return True

    def _objections_of(self, lost: LostWrite) -> list[Objection]:
        effects = [each for each in lost.effects if each.alters(self._operation, self._gate.checkout, self._submodule)]
        if self._is_from_elsewhere(lost):  # this may be a bystander after all, so only real damage counts
            effects = [each for each in effects if each.kind in CAN_DO_DAMAGE]
        objections = []
        for kind in dict.fromkeys(effect.kind for effect in effects):
            objection = Objection(lost, kind, running=self._caller.running_since(lost))
            is_due = bool(objection.running) or not self.told.of(lost, objection.topic)
            of_kind = [effect for effect in effects if effect.kind == kind]
            if kind == "push":
                stops = is_due and any(would_steer(effect, self._push) for effect in of_kind)
            elif kind == "identity":
                stops = is_due
            elif kind == "checks":
                stops = is_due and not self.is_agent and not self.told.of(lost, DECLINED)
            else:
                try:
                    objection = self._with_paths(objection, of_kind, is_due=is_due)
                except (GuardError, OSError) as error:
                    raise GuardError(
                        f"guard took back {lost.summary}, and cannot tell which staged files that concerns: "
                        f"{describe_failure(error)}",
                        f"Look at `git status` for files that must not go in. Then: guard restore {lost.incident}",
                    ) from None
                stops = bool(objection.paths)
            if stops:
                objections.append(objection)
        return objections

    def _with_paths(self, objection: Objection, effects: list[Effect], *, is_due: bool) -> Objection:
        """Add the staged paths. One that was to be ignored or filtered may be a secret, so no second try passes."""
        kept_back = {path for effect in effects for path in self._kept_back_by(effect)}
        if kept_back:
            return objection._replace(paths=sorted(kept_back), to_unstage=self._staged.covering(kept_back))
        converted = {path for effect in effects for path in self._converted_by(effect)} if is_due else set()
        return objection._replace(paths=sorted(converted))

    def _kept_back_by(self, effect: Effect) -> set[str]:
        if effect.kind == "ignored":
            old, new = texts_of(effect, self._gate.checkout)
            matched = self._staged.ignored_by(new)
            return matched and matched - self._staged.ignored_by(old)
        if effect.kind == "filter":
            name = split_key(effect.key)[1]
            return {path for path, found in self._attributes_now.items() if found.get("filter") == name}
        if effect.kind == "attributes":
            now, meant = self._attributes_now, self._attributes_with(effect)
            return {path for path in now if now[path].get("filter") != meant[path].get("filter")}
        return set()

    def _converted_by(self, effect: Effect) -> set[str]:
        if effect.kind == "attributes":
            meant = self._attributes_with(effect)
            return {path for path, found in self._attributes_now.items() if found != meant[path]}
        return self._staged.with_carriage_returns() if effect.kind == "line ends" else set()

    @cached_property
    def _staged(self) -> Staged:
        index = self._gate.environment.get("GIT_INDEX_FILE", "")
        return self._cleanup.enter_context(staged_in(self._common_dir, self._gate.checkout, self._git_dir, index))

    @cached_property
    def _attribute_files(self) -> tuple[str, str]:
        """The texts of `info/attributes` and of the user's file."""
        named = effective_config(self._git_dir, r"^core\.attributesfile$").get("core.attributesfile")
        usual = beside_global_config("attributes")
        return text_named(["info/attributes"], self._common_dir), text_named(named or [usual], self._gate.checkout)

    @cached_property
    def _attributes_now(self) -> Attributes:
        return self._staged.conversions(*self._attribute_files)

    def _attributes_with(self, effect: Effect) -> Attributes:
        (info, users), meant = self._attribute_files, texts_of(effect, self._gate.checkout)[1]
        if effect.key or effect.is_global:
            return self._staged.conversions(info, meant)
        return self._staged.conversions(meant, users)

    @cached_property
    def _push(self) -> Push:
        remote, url = named_destination(self._gate.pid)
        configured = effective_config(self._git_dir, r"^remote\..*\.(push)?url$")
        named = (configured.get(f"remote.{remote}.{name}", ()) for name in ("url", "pushurl"))
        addresses = [address for values in named for address in values if address]
        git = next((process for process in ancestors(self._gate.pid) if process.name == "git"), None)
        return Push(remote, [url, *(addresses or [remote])], git is not None and remote in arguments_of(git.pid))
