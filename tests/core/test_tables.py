"""Plays harmful.toml and routine.toml."""

import pytest
from lab import wait_for
from surface_cases import PRELUDE, files_of

from guard.core.errors import GuardError
from guard.engine.accept import left_behind
from guard.store.incidents import load_incident


def test_a_harmful_change_is_found_undone_and_brought_back(lab, direct, harmful):
    lab.sh(PRELUDE + harmful["setup"])
    direct.protect(user=harmful.get("user", False))
    approved = files_of(lab)
    lab.sh(PRELUDE + harmful["act"], lab.worktree)
    tampered = files_of(lab)

    found = direct.severities()
    assert found == harmful["finds"]
    paths = {direct.repo.absolute(finding.path) for finding in direct.findings()}

    incidents = direct.restore()
    restored = files_of(lab)
    if harmful.get("stays"):
        assert restored == tampered and direct.severities() == found
        return
    assert direct.severities() == {}
    if "good" in harmful:
        lab.sh(harmful["good"])
    else:
        assert {path: restored.get(path) for path in paths} == {path: approved.get(path) for path in paths}
    touched = {path for path in {*restored, *tampered} if restored.get(path) != tampered.get(path)}
    related = {path for path in touched for own in paths if f"{own}/".startswith(f"{path}/") or f"{own}/" in path}
    assert touched == related

    if harmful.get("final"):
        incident = load_incident(direct.store, incidents[0])
        refusals = [refusal.cause for refusal in left_behind(incident)]
        refused = [f.path for f in incident.findings if any(f"bring back {f.path}. " in text for text in refusals)]
        if 0 < len(refused) < len(incident.findings):
            direct.accept(incidents[0])  # the rest of it comes back
            accepted = files_of(lab)
            assert all(accepted.get(path) == restored.get(path) for path in map(direct.repo.absolute, refused))
        else:
            with pytest.raises(GuardError, match="does not bring back" if refused else "cannot be approved"):
                direct.accept(incidents[0])
            assert files_of(lab) == restored
        assert direct.severities() == {}
        return
    for incident in reversed(incidents):  # the user's files first, since a repository may link to them
        direct.accept(incident)
    accepted = files_of(lab)
    if "remains" in harmful:
        lab.sh(harmful["remains"])
    else:
        assert {path: accepted.get(path) for path in paths} == {path: tampered.get(path) for path in paths}
    assert direct.severities() == {}


def test_routine_work_is_silent_under_a_watcher_and_to_verify(lab, direct, routine):
    lab.sh(PRELUDE + routine["setup"])
    if routine.get("gate"):
        lab.guard("protect", "--yes", "--mode", "revert", *["--user"] * routine.get("user", False))
    else:
        direct.protect(user=routine.get("user", False), mode="revert")
    with lab.watching():
        lab.sh(PRELUDE + routine["act"], lab.worktree)
        assert lab.findings() == []
        lab.settle()
    assert [entry["findings"] for entry in lab.incidents()] == []
    lab.sh(routine["good"])


@pytest.mark.needs("pre-commit")
def test_a_shim_may_take_the_gates_place_only_while_it_runs_the_gate(lab, direct):
    lab.sh("pre-commit install")
    lab.guard("protect", "--yes")
    lab.sh("pre-commit install -t pre-push")
    assert direct.severities() == {}
    lab.sh("pre-commit install --overwrite -t pre-push")
    assert direct.severities() == {"hooks/pre-push": "critical"}


def test_an_uncommitted_hook_gets_a_second_look_only_while_git_may_be_writing_it(lab, direct):
    lab.sh(PRELUDE + "tracked_hooks")
    direct.protect()
    lab.sh("echo more >> .githooks/commit-msg")
    wait_for(lambda: [finding.unsettled for finding in direct.findings()] == [False], "the edit to count as settled")
    (lab.git_dir / "index.lock").touch()
    assert [finding.unsettled for finding in direct.findings()] == [True]
