"""One delivery against a real server and store, on a clock of the test's own."""

import email.utils
import time
from types import SimpleNamespace

import pytest

from guard.alerts import delivery as deliveries
from guard.alerts import outbox
from guard.alerts.delivery import Delivery
from guard.alerts.http import post
from guard.core.errors import NotSentError
from guard.core.records.settings import Destination
from guard.engine.accept_settings import SettingsEdit, propose_settings, sign_settings, start_store
from guard.store.store import Store
from guard.system.files import write_durably


class Bench:
    def __init__(self, service):
        self.service, self.store, self.skipped = service, Store(), 0
        write_durably(self.store.folders.settings_file, service.table().encode())
        start_store(self.store)
        self.restart()

    def restart(self):
        (subscription,) = outbox.subscriptions(self.store)
        self.delivery = Delivery(self.store, subscription)

    def alert(self, detail="trouble"):
        return self.store.journal.append("store", detail=detail, alert=True)["id"]

    def next_wait(self):
        """Sends whatever is due."""
        while (wait := self.delivery.step()) == 0 and not self.delivery.is_finished:
            pass
        return wait

    def run_for(self, seconds):
        end = self.skipped + seconds
        while self.skipped < end and (wait := self.next_wait()):
            self.skipped += wait

    def problems(self):
        return [problem.cause for problem in outbox.delivery_problems(self.store)]


@pytest.fixture
def bench(serve, monkeypatch):
    bench = Bench(serve())
    clock = SimpleNamespace(
        time=lambda: time.time() + bench.skipped, monotonic=lambda: time.monotonic() + bench.skipped, sleep=time.sleep
    )
    monkeypatch.setattr(deliveries, "time", clock)
    monkeypatch.setattr(outbox, "time", clock)
    return bench


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503])
def test_passing_failure_is_retried_with_the_same_id(bench, status):
    bench.service.script.append((status, {}, b""))
    id_ = bench.alert()
    assert bench.next_wait() > 0 and f"HTTP {status}" in bench.problems()[0]
    bench.run_for(60)
    assert bench.service.delivered_ids() == [id_] and bench.problems() == []


@pytest.mark.parametrize("status", [301, 307, 400, 401, 403, 404, 410, 413])
def test_refusal_is_final_and_holds_up_no_later_alert(bench, status):
    bench.service.script.append((status, {"Location": bench.service.url}, b""))
    _, later = bench.alert("first"), bench.alert("second")
    assert bench.next_wait() is None
    assert bench.service.delivered_ids() == [later] and len(bench.service.attempts) == 2
    assert bench.problems()[0].startswith(f"Gave up on 1 alert to webhook: HTTP {status}")


@pytest.mark.parametrize(
    ("header", "body", "seconds"),
    [
        ("120", b"", 120),
        ("date", b"", 500),
        ("", b'{"retry_after": 64.57}', 64.57),
        ("99999999999", b"", 3600),
        ("inf", b"", 3600),
        ("nan", b'{"retry_after": []}', 1),
        ("-5", b"[", 1),
    ],
)
def test_retry_after_is_honoured(bench, header, body, seconds):
    header = email.utils.formatdate(time.time() + seconds, usegmt=True) if header == "date" else header
    bench.service.script.append((429, {"Retry-After": header}, body))
    bench.alert()
    assert seconds - 20 < bench.next_wait() <= seconds
    assert len(bench.service.attempts) == 1


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "header", "body", "seconds"),
    [
        ("/api/webhooks/1/x", "1900", b"", 1.9),
        ("/api/webhooks/1/x", "1900", b'{"retry_after": 1.9}', 1.9),
        ("/api/v6/webhooks/1/x", "", b'{"retry_after": 45000}', 45),
        ("/api/webhooks/1/x", "30", b'{"retry_after": 29.5}', 30),
        ("/api/v10/webhooks/1/x", "1900", b"", 1900),
    ],
)
def test_discord_may_count_in_milliseconds_unless_its_url_names_a_recent_version(serve, path, header, body, seconds):
    service = serve("discord")
    service.script.append((429, {"Retry-After": header}, body))
    with pytest.raises(NotSentError) as refusal:
        post(Destination("discord", url=f"http://127.0.0.1:{service.port}{path}"), b"{}", {})
    assert refusal.value.retry_after == pytest.approx(seconds)


def test_retry_after_outlives_a_restart(bench):
    bench.service.script.append((429, {"Retry-After": "600"}, b""))
    bench.alert()
    bench.next_wait()
    bench.restart()
    assert bench.next_wait() > 500 and len(bench.service.attempts) == 1


def test_day_offline_loses_nothing_and_backs_off(bench):
    bench.service.stop()
    ids = [bench.alert(f"trouble {n}") for n in range(3)]
    bench.run_for(600)
    bench.skipped += 86400
    assert 30 < bench.next_wait() <= 60
    bench.service.start()
    bench.run_for(61)
    assert bench.service.delivered_ids() == ids


def test_backlog_beyond_what_is_held_in_memory_is_delivered_whole(bench):
    entries = bench.store.journal.append_all([{"kind": "store", "detail": str(n), "alert": True} for n in range(5200)])
    bench.run_for(600)
    assert bench.service.delivered_ids() == [entry["id"] for entry in entries]
    assert [message.json["count"] for message in bench.service.received] == [5000, 200]
    assert all(len(message.body) < 400_000 for message in bench.service.received)


def test_entries_that_are_no_alerts_do_not_keep_the_journal_from_being_pruned(bench):
    bench.store.journal.append_all([{"kind": "watcher", "detail": "quiet"}] * 150)
    assert bench.next_wait() is None and not bench.service.attempts
    assert bench.store.journal.delivered_everywhere() == 150


def test_alert_that_waits_for_a_watcher_becomes_a_problem(bench):
    bench.alert()
    assert bench.problems() == []
    bench.skipped = 120
    assert bench.problems() == ["Alerts to webhook are waiting for a watcher."]


def test_removed_destination_that_is_dead_is_forgotten_after_three_days(bench):
    bench.service.stop()
    edit = SettingsEdit(propose_settings(bench.store, b""))
    sign_settings(bench.store, edit, lambda: bench.store.keys.approval_key(str), "accept --settings")
    bench.restart()
    bench.next_wait()
    for days, rows in ((2.9, 1), (3.1, 0)):
        bench.skipped = days * 86400
        bench.next_wait()
        assert len(outbox.subscriptions(bench.store)) == rows and bench.problems() == []


def test_sender_without_a_watcher_gives_up_on_nothing(bench):
    bench.service.script.append((403, {}, b""))
    id_ = bench.alert()
    bench.delivery.run_once()
    assert len(bench.service.attempts) == 1
    bench.restart()
    bench.run_for(60)
    assert bench.service.delivered_ids() == [id_]


def test_two_senders_tell_a_removed_destination_once(bench):
    edit = SettingsEdit(propose_settings(bench.store, b""))
    sign_settings(bench.store, edit, lambda: bench.store.keys.approval_key(str), "accept --settings")
    (removed,) = outbox.subscriptions(bench.store)
    for _ in range(2):
        Delivery(bench.store, removed).run_once()
    assert len(bench.service.received) == 1
