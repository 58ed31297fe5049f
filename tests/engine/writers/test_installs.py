"""One install is held whole or undone whole, although its writer is seen at only some of its writes."""

import pytest
from guarded import COMMIT
from installs import trace
from lab import wait_for
from terminal import Terminal

from guard.core.decision.burst import Written, completes_an_undone_install, writer_of_burst
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.model.writer import UNKNOWN, Writer

HUSKY_8 = """mkdir -p .husky/_; echo '*' > .husky/_/.gitignore
printf '#!/bin/sh\\nexit 1\\n' > .husky/pre-commit; chmod +x .husky/pre-commit
git add -A; git commit -qm hooks; git config core.hooksPath .husky"""

OWNER, AGENT = Writer("owner", "reported"), Writer("agent", "reported", agent="claude")
HOOK = Finding("hooks/pre-commit", None, "added", "critical", "", None, Entry("hook", "file"))


def key(name, severity="critical"):
    return Finding("config", name, "added", severity, "", None, ("x",))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("others", "origin"),
    [
        ([Written(key("core.hookspath"), 0.2, OWNER)], "owner"),
        ([Written(key("filter.lfs.clean"), 0.2, AGENT)], "agent"),
        ([Written(key("core.pager"), 0.9, AGENT)], "agent"),
        ([Written(key("core.pager"), 0.2, AGENT)], None),
        ([Written(key("core.hookspath"), -5, OWNER)], None),
        ([Written(key("pull.rebase", "low"), 1, OWNER)], None),
        ([Written(key("core.hookspath"), 1, OWNER), Written(key("core.pager"), 1, AGENT)], None),
    ],
)
def test_an_unseen_hook_has_the_writer_of_its_burst(others, origin):
    writer = writer_of_burst(HOOK, 1.0, others)
    assert (writer and (writer.origin, writer.confidence)) == (origin and (origin, "possible"))


@pytest.mark.quick
def test_only_the_choice_of_hooks_completes_an_install_that_was_undone():
    undone = [Written(HOOK, 0.5, UNKNOWN)]
    assert completes_an_undone_install(key("core.hookspath"), 1, undone)
    assert not completes_an_undone_install(key("core.hookspath"), 9, undone)
    assert not completes_an_undone_install(key("user.email"), 0.5, undone)
    assert not completes_an_undone_install(key("core.hookspath"), 1, [Written(HOOK, 0.5, AGENT)])


@pytest.mark.needs("husky")
@pytest.mark.fresh_processes
@pytest.mark.parametrize("starter", ["editor", "terminal", "agent beside the owner"])
def test_huskys_upgrade_never_leaves_the_check_off(lab, starter):
    lab.sh(HUSKY_8)
    trace(lab)
    lab.guard("protect", "--yes")
    with lab.watching(), Terminal(lab, "/" if starter == "editor" else lab.main) as owner:
        if starter == "terminal":
            owner.type("husky")
        else:
            lab.sh("husky" if starter == "editor" else "fake-agent husky", status=None)
        lab.wait_for_incidents()
        wait_for(lambda: {f["fingerprint"] for f in lab.findings()} <= recorded(lab))
        actions = {incident["action"] for incident in lab.incidents() if incident["severity"] != "low"}
        assert actions == {"reverted" if "agent" in starter else "held"}
        assert not lab.holds(COMMIT)
        lab.guard("accept", "--yes", status=None)
        assert not lab.holds(COMMIT)
        lab.sh("echo 'exit 0' > .husky/pre-commit; git add -A")
        assert lab.holds(COMMIT) or lab.holds(COMMIT)  # the gate tells once of hooks that were undone


def recorded(lab):
    return {finding["fingerprint"] for incident in lab.incidents() for finding in incident["findings"]}
