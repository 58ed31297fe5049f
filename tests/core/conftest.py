import os
from pathlib import Path
from unittest import mock

import pytest
from surface_cases import load_cases

from guard.core.model.baseline import Policy
from guard.engine import inspection, selection
from guard.engine.accept import propose_bringing_back
from guard.engine.accept_settings import start_store
from guard.engine.approve import Request, approve
from guard.engine.approver import Approver
from guard.engine.proposal import propose_first
from guard.engine.protect import user_repo
from guard.engine.restore import restore
from guard.store.incidents import load_incident
from guard.store.store import Store


def sign(store, proposal, command):
    approve(Approver(store, command, yes=True, may_be_anyone=True), Request(command, [proposal], is_answered=True))


class Direct:
    """What the commands do, without a process for each."""

    def __init__(self, lab):
        self.lab, self.store = lab, Store()

    def protect(self, *, user=False, mode="alert"):
        start_store(self.store)
        self.repo = inspection.locate_or_fail(self.store, str(self.lab.main)).repo
        self.lab.git_dir = Path(self.repo.git_dir)  # a case may have set up another layout
        for one, policy in ((user_repo(), Policy("alert", all_keys=user)), (self.repo, Policy(mode))):
            sign(self.store, propose_first(self.store, one, policy), "protect")

    def _baselines(self):
        return selection.baselines_at(self.store, str(self.lab.main))

    def findings(self):
        return [finding for one in self._baselines() for finding in inspection.inspect(self.store, one).findings]

    def severities(self):
        """By "path" or "path key". Paths outside the git directory start at the lab's top, with a slash."""
        named = ((f"{f.path} {f.key}" if f.key else f.path, f.severity) for f in self.findings())
        return {name.removeprefix(str(self.lab.top)): severity for name, severity in named}

    def restore(self):
        """Returns the ids of the incidents."""
        results = [restore(self.store, baseline) for baseline in self._baselines()]
        assert not any(result.failures for result in results), [result.failures for result in results]
        return [entry["id"] for result in results for entry in result.entries]

    def accept(self, incident):
        proposal = propose_bringing_back(self.store, load_incident(self.store, incident))
        sign(self.store, proposal, "accept")


@pytest.fixture
def direct(lab, monkeypatch):
    # Nothing is in progress when a test looks, so a second look would only cost time.
    monkeypatch.setattr(inspection, "_SECOND_LOOK_SECONDS", 0)
    with mock.patch.dict(os.environ, lab.env, clear=True):
        yield Direct(lab)


def pytest_generate_tests(metafunc):
    for kind in {"harmful", "routine"} & set(metafunc.fixturenames):
        cases = load_cases(kind)
        if kind == "routine":
            # On older git the gate lives among the same files that these tools write.
            cases += [{**c, "name": c["name"] + "-with-the-gate", "gate": True} for c in cases if "needs" in c]
        metafunc.parametrize(kind, [pytest.param(c, id=c["name"], marks=marks_of(kind, c)) for c in cases])


def marks_of(kind, case):
    """A harmful case runs in process, so it is quick unless it needs a tool or a repository of its own."""
    is_quick = kind == "harmful" and "needs" not in case and case["setup"] == ":"
    return [pytest.mark.needs(case.get("needs", "git")), *[pytest.mark.quick] * is_quick]
