"""One event, one message."""

import json
import time
from unittest import mock

import pytest
from chat_services import CHAT_TYPES, configure
from guarded import COMMIT, change, guarded
from stores import store_of

from guard.store.repeats import take_due_repeats

SIGN_OFF = "git config core.askPass the-end"


def messages(lab, service):
    """All that came before a last change of its own."""
    last = change(lab, SIGN_OFF, lab.worktree)
    service.wait_for(last["id"])
    return [message.text for message in service.about("") if last["id"] not in message.text]


@pytest.fixture
def slack(lab, serve):
    configure(lab, (service := serve("slack")).table(min_severity="high"))
    return service


def test_what_settles_an_incident_adds_one_short_line(lab, serve):
    services = [serve(kind) for kind in CHAT_TYPES]
    configure(lab, *(service.table() for service in services))
    with guarded(lab):
        first = change(lab, "git config core.pager planted", lab.worktree)
        lab.sh(f"fake-agent {COMMIT}", lab.worktree, status=1)
        lab.guard("restore", first["id"])
        second = change(lab, "git config core.editor wanted", lab.worktree)
        lab.guard("accept", "--yes")
        for service in services:
            service.wait_for("is now approved")
    for service in services:
        (alert, undone), (_, approved) = ([m.text for m in service.about(i["id"])] for i in (first, second))
        assert f"guard restore {first['id']}" in alert
        assert all(len(line.strip().splitlines()) == 1 and len(line) < 100 for line in (undone, approved))


def test_allow_sends_one_message_whether_or_not_its_command_works(lab, slack):
    with guarded(lab, "revert"):
        lab.guard("allow", "--yes", "--", "git", "config", "core.pager", "less")
        lab.guard("allow", "--yes", "--", "sh", "-c", "git config core.editor vi; exit 5", status=5)
        approved, unapproved = messages(lab, slack)
    assert "core.pager" in approved and "core.editor" in unapproved and "not approved" in unapproved


def test_a_reviewed_change_that_keeps_coming_back_is_counted(lab, slack):
    install = 'git config core.pager "$PWD/node_modules/pager"'
    with guarded(lab, "revert") as other:
        first = change(lab, install, lab.worktree)
        lab.sh(f"fake-agent guard diff {first['id']}")
        lab.guard("diff", change(lab, install, lab.worktree)["id"])
        repeats = [change(lab, install, place) for place in (other, lab.worktree)]
        change(lab, "git config core.pager something-else", other)
        assert [incident["action"] for incident in repeats] == ["reverted"] * 2
        texts = messages(lab, slack)
    assert not any(incident["id"] in text for incident in repeats for text in texts)
    assert any("something-else" in text for text in texts)
    store = store_of(lab)
    assert take_due_repeats(store) == []
    with mock.patch("time.time", return_value=time.time() + 86_400):
        assert [told["detail"] for told in take_due_repeats(store)] == [
            f"core.pager added: 2 times, last as {repeats[1]['id']}"
        ]
        assert take_due_repeats(store) == []


def test_a_new_destination_starts_at_high(lab, serve):
    lab.protect()
    lab.guard("alerts", "add", "webhook", serve().url, "--yes")
    assert json.loads(lab.guard("alerts", "list", "--json").stdout)["destinations"][0]["min_severity"] == "high"
