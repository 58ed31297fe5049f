"""From a change to a service, through a real watcher."""

import json
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from chat_services import CHAT_TYPES, TOKEN, configure
from lab import wait_for, write_script

PLANT_HOOK = 'cp "$PLANT" "$TOP/whole-hook"; mv "$TOP/whole-hook" "$G/hooks/{}"'


def sql(lab, statement, *values):
    with closing(sqlite3.connect(lab.data / "journal.sqlite", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()


def problems(lab):
    listed = json.loads(lab.guard("alerts", "list", "--json").stdout)["destinations"]
    return [problem["cause"] for destination in listed for problem in destination["problems"]]


def wait_until_all_is_delivered(lab):
    latest = "SELECT IFNULL(MAX(sequence), 0) FROM entries WHERE body LIKE '%\"alert\": true%'"
    wait_for(lambda: sql(lab, f"SELECT MIN(delivered) >= ({latest}) FROM outbox") == [(1,)], "the outbox to empty")


@pytest.fixture
def hook(lab, serve):
    service = serve()
    configure(lab, service.table())
    lab.protect(mode="strict")
    return service


def test_every_chat_service_gets_one_message_that_says_everything(lab, serve):
    services = [serve(kind) for kind in CHAT_TYPES]
    configure(lab, *(service.table() for service in services))
    lab.protect(mode="strict")
    with lab.watching():
        lab.sh("git config core.hooksPath /dev/null", lab.worktree)
        (incident,) = lab.wait_for_incidents()
        texts = [service.wait_for(incident["id"]).text for service in services]
        wait_until_all_is_delivered(lab)
    key = json.loads(lab.guard("status", "--json").stdout)["key"]["fingerprint"]
    for service, text in zip(services, texts, strict=True):
        assert len(service.about(incident["id"])) == 1
        assert text.startswith("guard reverted a critical change in app on ")
        for expected in (
            f"Where: {socket.gethostname()}: {lab.main}",
            "Critical: core.hookspath added",
            f"Why: {incident['findings'][0]['reason'][:20]}",
            "Who: ",
            "Action: Reverted it",
            "+ core.hookspath = /dev/null",
            f"guard accept {incident['id']}",
            f"key {key}",
            f"journal {incident['sequence']}:{incident['digest'][:16]}",
        ):
            assert expected in text
    assert TOKEN not in lab.watch_log.read_text() + lab.guard("log", "--json").stdout


@pytest.mark.quick
def test_webhook_gets_the_journals_entry(lab, hook):
    with lab.watching():
        lab.sh(PLANT_HOOK.format("pre-push"))
        (incident,) = lab.wait_for_incidents()
        message = hook.wait_for(incident["id"])
    assert message.json.items() >= incident.items()
    assert message.headers["X-Guard-Id"] == incident["id"]
    assert "X-Guard-Signature" not in message.headers


def test_secrets_in_a_change_reach_no_service(lab, serve):
    services = [serve("slack"), serve("webhook")]
    configure(lab, *(service.table() for service in services))
    lab.protect()
    with lab.watching():
        lab.sh("git config remote.origin.url https://me:Hunter2pw@example.com/x.git")
        lab.sh("git config http.extraHeader 'Authorization: Bearer Hunter2pw9'")
        write_script(lab.git_dir / "hooks/pre-push", "API_TOKEN=Hunter2pw deploy")
        for service in services:
            for shown in ("remote.origin.url", "http.extraheader", "API_TOKEN="):
                service.wait_for(shown)
    assert not any(b"Hunter2pw" in message.body for service in services for message in service.received)


def test_nothing_is_lost_across_an_outage_and_a_kill(lab, hook):
    hook.stop()
    with lab.watching() as watcher:
        for number, name in enumerate(("pre-push", "post-merge"), 1):
            lab.sh(PLANT_HOOK.format(name))
            incidents = lab.wait_for_incidents(number)
        wait_for(lambda: problems(lab))
        watcher.send_signal(signal.SIGKILL)
        watcher.wait()
    assert problems(lab) == ["Alerts to webhook are not getting through: cannot connect (Connection refused)."]
    hook.start()
    with lab.watching():
        hook.wait_for("after it had been killed")
        wait_until_all_is_delivered(lab)
    ids = [incident["id"] for incident in incidents]
    assert [id_ for id_ in hook.delivered_ids() if id_ in ids] == ids
    assert problems(lab) == []


def test_message_in_flight_at_a_kill_is_sent_again(lab, hook):
    with lab.watching() as watcher:
        wait_until_all_is_delivered(lab)
        attempts = len(hook.attempts)
        hook.answering.clear()
        lab.sh(PLANT_HOOK.format("pre-push"))
        wait_for(lambda: len(hook.attempts) > attempts)
        watcher.send_signal(signal.SIGKILL)
        watcher.wait()
    hook.answering.set()
    with lab.watching():
        hook.wait_for(lab.incidents()[0]["id"])


def test_restart_sends_nothing_twice(lab, hook):
    for name in ("pre-push", "post-merge"):
        with lab.watching():
            lab.sh(PLANT_HOOK.format(name))
            hook.wait_for(name)
    assert len(hook.delivered_ids()) == len(set(hook.delivered_ids())) == 2


def test_destination_that_hangs_delays_neither_a_revert_nor_another(lab, serve):
    stuck, sound = serve(), serve()
    stuck.answering.clear()
    configure(lab, stuck.table(timeout=300, min_severity="critical"), sound.table())
    lab.protect(mode="strict")
    with lab.watching():
        for name in ("pre-push", "post-merge"):
            lab.sh(PLANT_HOOK.format(name))
            sound.wait_for(name)
            assert not (lab.git_dir / "hooks" / name).exists()
            wait_for(lambda: stuck.attempts)
        assert len(stuck.attempts) == 1


def test_refused_message_is_given_up_on_and_shown_until_a_test_succeeds(lab, hook):
    with lab.watching():
        wait_until_all_is_delivered(lab)
        hook.script.append((410, {}, b"channel_is_archived"))
        lab.sh(PLANT_HOOK.format("pre-push"))
        wait_for(lambda: not hook.script)
        lab.sh(PLANT_HOOK.format("post-merge"))
        hook.wait_for("post-merge")
    assert not hook.about("pre-push")
    assert problems(lab) == ["Gave up on 1 alert to webhook: HTTP 410 Gone, channel_is_archived."]
    assert "gave up on 1 alert to webhook" in lab.watch_log.read_text()
    assert "Gave up on 1 alert" in lab.guard("status").stdout
    assert "Gave up on 1 alert" in lab.guard("doctor", status=1).stdout
    lab.guard("alerts", "test")
    assert problems(lab) == []


def test_finding_met_with_the_watcher_down_is_sent_once(lab, serve):
    service = serve()
    configure(lab, service.table())
    lab.protect()
    lab.sh(PLANT_HOOK.format("pre-push"))
    for _ in range(2):
        lab.guard("verify", status=1)
    with lab.watching():
        lab.sh(PLANT_HOOK.format("post-merge"))
        service.wait_for("post-merge")
    assert len(service.about("pre-push")) == 1


def test_gate_that_stops_an_agent_is_heard_of_once_without_a_watcher(lab, serve):
    service = serve("mattermost")
    configure(lab, service.table())
    lab.guard("protect", "--yes")
    lab.sh(PLANT_HOOK.format("post-merge"))
    for _ in range(2):
        assert not lab.holds("fake-agent git commit --allow-empty -m work", lab.worktree)
    assert "guard accept" in service.wait_for("found a critical change").text
    wait_until_all_is_delivered(lab)
    assert len(service.received) == 1


def test_approval_by_another_process_is_sent_and_logged(lab, hook):
    earlier = len(lab.journal())
    with lab.watching("--log-format", "json"):
        lab.sh(PLANT_HOOK.format("pre-push"))
        wait_for(lambda: '"reverted"' in lab.watch_log.read_text())  # a reader of the journal would get it spooled
        (incident,) = lab.wait_for_incidents()
        lab.guard("accept", incident["id"], "--yes")
        assert hook.wait_for("is now approved").json["findings"][0]["path"] == "hooks/pre-push"
        wait_for(lambda: '"approval"' in lab.watch_log.read_text())
    lines = [json.loads(line) for line in lab.watch_log.read_text().splitlines()]
    assert all(line.keys() >= {"time", "level", "host", "message"} for line in lines)
    assert [line["id"] for line in lines if "id" in line] == [entry["id"] for entry in lab.journal()[earlier:]]
    (logged,) = (line for line in lines if line.get("kind") == "change")
    assert logged.items() >= incident.items() and logged["level"] == "warning"


def test_pause_is_sent(lab, hook):
    with lab.watching():
        lab.guard("pause", "10m", "--yes")
        assert hook.wait_for("paused").json["kind"] == "pause"


def test_writer_is_named_with_how_sure_that_is(lab, hook):
    with lab.watching():
        lab.run(["fake-agent", "sh", "-c", 'echo true >> "$G/hooks/commit-msg"'], lab.worktree)
        message = hook.wait_for("commit-msg")
    writer = message.json["writer"]
    assert f"Who: ({writer['confidence']}) fake-agent in worktree {lab.worktree}, pid {writer['pid']}" in message.text
    assert "Ran: sh -c echo true" in message.text


def test_filters_by_severity_and_repository(lab, serve):
    critical, elsewhere, here = serve(), serve(), serve()
    tables = elsewhere.table(repos=[f"{lab.top}/ap"]), here.table(repos=[str(lab.top)])
    configure(lab, critical.table(min_severity="critical"), *tables)
    lab.protect(mode="strict")
    with lab.watching():
        lab.sh("git config user.name Else")
        here.wait_for("user.name")
        lab.sh(PLANT_HOOK.format("pre-push"))
        critical.wait_for("pre-push")
        lab.sh("git config --global core.hooksPath /dev/null")
        assert "in the global git config on" in elsewhere.wait_for("core.hookspath").text
    assert not critical.about("user.name")
    assert not elsewhere.about("user.name") and not elsewhere.about("pre-push")


def test_storm_becomes_a_few_messages_that_count_every_change(lab, serve):
    slack, webhook = serve("slack"), serve()
    configure(lab, slack.table(), webhook.table())
    lab.protect(mode="strict")
    planted = lab.git_dir / "hooks/pre-push"
    with lab.watching():
        for _ in range(30):
            write_script(lab.top / "next", "exit 0")
            (lab.top / "next").rename(planted)
            wait_for(lambda: not planted.exists())
        lab.wait_for_incidents(30)
        wait_until_all_is_delivered(lab)
    assert {incident["id"] for incident in lab.incidents()} <= set(webhook.delivered_ids())
    assert len(webhook.received) <= 9 and len(slack.received) <= 9
    assert " times: " in slack.received[-1].text or " times: " in slack.received[-2].text
    assert not slack.throttled


def test_damaged_journal_is_reported_and_alerts_go_on(lab, hook):
    with lab.watching():
        wait_until_all_is_delivered(lab)
        (lab.data / "journal.sqlite").write_bytes(b"rubbish" * 1000)
        lab.sh(PLANT_HOOK.format("pre-push"))
        hook.wait_for("A new one was begun")
        hook.wait_for("pre-push")
        wait_for(lambda: sql(lab, "SELECT 1 FROM outbox"))
    assert len(hook.delivered_ids()) == len(set(hook.delivered_ids()))


def test_store_that_cannot_be_written_still_gets_its_alerts_out_once(lab, hook):
    lab.obey_permissions()
    with lab.watching():
        wait_until_all_is_delivered(lab)
        (lab.data / "journal.sqlite").chmod(0o400)
        lab.sh(PLANT_HOOK.format("pre-push"))
        assert "journal none" in hook.wait_for("pre-push").text
        hook.wait_for("The journal cannot be written")
        (lab.data / "journal.sqlite").chmod(0o600)
        lab.wait_for_incidents()
        lab.sh(PLANT_HOOK.format("post-merge"))
        hook.wait_for("post-merge")
    assert len(hook.about("pre-push")) == 1


def test_settings_damaged_while_no_watcher_ran_are_reported_to_their_destinations(lab, hook):
    with lab.watching():
        wait_until_all_is_delivered(lab)
    (lab.data / "settings/settings.json").write_text("{}")
    with lab.watching():
        assert "has trouble with its store" in hook.wait_for("The settings").text


@pytest.mark.parametrize(
    ("tampering", "expected"),
    [
        ("DELETE FROM entries WHERE body LIKE '%pre-push%'", "altered or removed unsent"),
        ("UPDATE entries SET body = replace(body, '\"alert\": true', '\"alert\": false')", "altered or removed unsent"),
        ("UPDATE entries SET body = '[' WHERE body LIKE '%pre-push%'", "is garbled"),
        ("DELETE FROM outbox", "pre-push"),
        ("UPDATE outbox SET delivered = 1000", "pre-push"),
        ("UPDATE outbox SET settings = 'x', delivered = 'x', problem = '[1]', last = 'x'", "pre-push"),
    ],
)
def test_tampering_with_the_queue_does_not_pass_in_silence(lab, hook, tampering, expected):
    hook.stop()
    with lab.watching():
        lab.sh(PLANT_HOOK.format("pre-push"))
        lab.wait_for_incidents()
    sql(lab, tampering)
    hook.start()
    with lab.watching():
        hook.wait_for(expected)


def test_deleting_the_approved_settings_does_not_switch_alerts_off(lab, hook):
    with lab.watching():
        wait_until_all_is_delivered(lab)
    (lab.data / "settings/settings.json").unlink()
    (lab.state / "settings/settings.head").unlink()
    with lab.watching():
        lab.settle()
        lab.sh(PLANT_HOOK.format("pre-push"))
        hook.wait_for("pre-push")


def test_row_added_by_hand_sends_nothing(lab, hook):
    with lab.watching():
        wait_until_all_is_delivered(lab)
    forged = json.dumps({"type": "command", "command": [lab.env["PLANT"]]})
    sql(lab, "INSERT INTO outbox (destination, settings, delivered, last) VALUES ('x', ?, 0, 1000)", forged)
    with lab.watching():
        lab.sh("git config user.name Else", lab.worktree)
        hook.wait_for("user.name")
    assert len(sql(lab, "SELECT 1 FROM outbox")) == 1


def test_watcher_loads_no_http_code_until_it_has_something_to_say(lab, serve):
    service = serve()
    configure(lab, service.table(min_severity="critical"))
    lab.protect()
    with lab.watching(env={"PYTHONPROFILEIMPORTTIME": "1"}):
        lab.settle()
        assert "httpx" not in lab.watch_log.read_text()
        lab.sh(PLANT_HOOK.format("pre-push"))
        service.wait_for("pre-push")
    assert "httpx" in lab.watch_log.read_text() and "apprise" not in lab.watch_log.read_text()


def test_verify_loads_no_http_code_and_never_waits_for_a_destination(lab, serve):
    service = serve()
    service.answering.clear()
    configure(lab, service.table(timeout=300))
    lab.protect()
    lab.sh(PLANT_HOOK.format("pre-push"))
    imports = lab.run([sys.executable, "-X", "importtime", "-m", "guard", "verify"], status=1).stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "guard.store.journal" in imported
    assert not imported & {"httpx", "http.client", "ssl", "apprise", "guard.alerts.senders"}


@pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is notify-send")
@pytest.mark.parametrize(
    ("environment", "table", "is_notified"),
    [
        ({"DISPLAY": "stand-in"}, "", True),
        ({}, "", False),
        ({"DISPLAY": "stand-in"}, '[[alerts]]\ntype = "desktop"\nenabled = false\n', False),
    ],
)
def test_desktop_is_on_by_default_where_there_is_one(lab, serve, environment, table, is_notified):
    service, shown = serve(), Path(lab.top / "shown")
    write_script(lab.top / "bin/notify-send", f'printf "%s\\n" "$@" >> "{shown}"')
    configure(lab, service.table(), table)
    lab.protect()
    with lab.watching(env=environment):
        lab.sh(PLANT_HOOK.format("pre-push"), lab.worktree)
        service.wait_for("pre-push")
        lab.guard("accept", "--yes")
        service.wait_for("is now approved")
    assert shown.exists() == is_notified
    if is_notified:
        assert shown.read_text().count("--urgency=") == 1
        assert "--urgency=critical\n--\nguard found a critical change in app" in shown.read_text()
