"""An incident names a writer only if the evidence covers each of its findings."""

import pytest

from guard.core.decision.decide import Decision, verdicts_of
from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.model.writer import UNKNOWN

pytestmark = pytest.mark.quick

SEEN, UNSEEN = (
    Finding(f"hooks/{name}", None, "added", "critical", "", None, Entry("hook", "file"))
    for name in ("pre-commit", "pre-push")
)
AGENT = UNKNOWN._replace(origin="worktree", confidence="confirmed", worktree="/app-task")


def grouped(action, *writers):
    verdicts = verdicts_of(Decision(*each, action, False) for each in zip((SEEN, UNSEEN), writers, strict=True))
    return [(verdict.findings, verdict.writer) for verdict in verdicts]


@pytest.mark.parametrize("action", ["alerted", "reverted"])
def test_a_writer_is_not_named_for_a_finding_that_was_not_put_down_to_it(action):
    assert grouped(action, AGENT, UNKNOWN) == [([SEEN], AGENT), ([UNSEEN], UNKNOWN)]


def test_a_writer_seen_at_every_file_is_named_with_the_weakest_confidence():
    possible = AGENT._replace(confidence="possible")
    assert grouped("reverted", AGENT, possible) == [([SEEN, UNSEEN], possible)]


def test_two_writers_are_two_incidents():
    other = AGENT._replace(worktree="/app-other")
    assert grouped("reverted", AGENT, other) == [([SEEN], AGENT), ([UNSEEN], other)]
