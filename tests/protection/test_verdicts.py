"""An incident names a writer only if the evidence covers each of its findings."""

import pytest

from guard.core.model.finding import Finding
from guard.core.model.snapshot import Entry
from guard.core.model.writer import UNKNOWN
from guard.engine.verdicts import group_verdicts

pytestmark = pytest.mark.quick

SEEN, UNSEEN = (
    Finding(f"hooks/{name}", None, "added", "critical", "", None, Entry("hook", "file"))
    for name in ("pre-commit", "pre-push")
)
AGENT = UNKNOWN._replace(origin="worktree", confidence="confirmed", worktree="/app-task")


def grouped(action, *writers):
    verdicts = group_verdicts(zip((SEEN, UNSEEN), writers, (action, action), strict=True))
    return [(verdict.findings, verdict.writer) for verdict in verdicts]


@pytest.mark.parametrize("confidence", ["confirmed", "possible"])
def test_a_writer_seen_at_one_file_of_a_burst_is_not_named_for_the_others(confidence):
    writer = AGENT._replace(confidence=confidence)
    assert grouped("alerted", writer, UNKNOWN) == [([SEEN], writer), ([UNSEEN], UNKNOWN)]
    ((findings, named),) = grouped("reverted", writer, UNKNOWN)
    assert findings == [SEEN, UNSEEN] and named._replace(note=UNKNOWN.note) == UNKNOWN
    assert "hooks/pre-commit" in named.note and "/app-task" in named.note and "pre-push" not in named.note


def test_a_writer_seen_at_every_file_is_named_with_the_weakest_confidence():
    possible = AGENT._replace(confidence="possible")
    assert grouped("reverted", AGENT, possible) == [([SEEN, UNSEEN], possible)]


def test_two_writers_are_two_incidents():
    other = AGENT._replace(worktree="/app-other")
    assert grouped("reverted", AGENT, other) == [([SEEN], AGENT), ([UNSEEN], other)]
