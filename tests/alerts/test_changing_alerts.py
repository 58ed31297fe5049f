"""Changing where alerts go is an approval, and those who had them hear of it."""

import json
import os
import tomllib

import pytest
from chat_services import TOKEN, configure
from lab import SETTINGS, wait_for

from guard.store.locks import Locks

PLANT_HOOK = 'cp "$PLANT" "$TOP/whole-hook"; mv "$TOP/whole-hook" "$G/hooks/pre-push"'


def names(lab):
    return [row["name"] for row in json.loads(lab.guard("alerts", "list", "--json").stdout)["destinations"]]


def test_add_sets_a_destination_up_from_nothing(lab, serve):
    service = serve("slack")
    lab.settings.unlink()
    lab.settings.parent.rmdir()
    status, screen = lab.at_terminal("guard alerts add Slack", ("URL", f" {service.url} "), ("[y/N]", "y"))
    assert status == 0 and "alerts to slack (127.0.0.1)" in screen and "unencrypted" in screen
    assert TOKEN not in screen
    assert lab.settings.stat().st_mode & 0o777 == 0o600
    lab.guard("alerts", "test")
    assert service.about("This is a test")
    assert TOKEN not in lab.guard("log", "--json").stdout + lab.guard("alerts", "list").stdout


@pytest.mark.parametrize("text", [f"# mine\n{SETTINGS}# last", f"\ufeff{SETTINGS}".replace("\n", "\r\n")])
def test_add_keeps_the_file_as_it_was_written_and_a_link_a_link(lab, serve, text):
    real = lab.home / "dotfile.toml"
    real.write_bytes(text.encode())
    lab.settings.unlink()
    lab.settings.symlink_to(real)
    lab.protect()
    url, name = serve().url, 'a "b" \\ é 😀'
    lab.guard("alerts", "add", "webhook", url, "--name", name, "--min-severity", "HIGH", "--repo", ".", "--yes")
    written = real.read_bytes().decode()
    assert lab.settings.is_symlink() and written.startswith(text)
    assert written.count("\r\n") in (0, written.count("\n"))
    assert tomllib.loads(written.lstrip("\ufeff"))["alerts"] == [
        {"type": "webhook", "url": url, "name": name, "min_severity": "high", "repos": [str(lab.main)]}
    ]
    assert "not in force" not in lab.guard("verify").stderr


def test_code_dressed_as_a_url_is_shown_for_approval(lab):
    lab.protect()
    configure(lab, '[[alerts]]\ntype = "command"\ncommand = ["sh", "-c", """\nurl="http://x/$(evil)"\n"""]\n')
    assert "$(evil)" in lab.at_terminal("guard accept --settings", ("[y/N]", "n"))[1]


def test_adding_twice_adds_once(lab):
    for _ in range(2):
        lab.guard("alerts", "add", "--yes", "command", "--", "true", "--flag")
    assert names(lab) == ["command"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["slack"], "needs exactly one of url"),
        (["slack", f"hooks.example/{TOKEN}"], "must start with https://"),
        (["slack", f"https://[x/{TOKEN}"], "no valid host"),
        (["slack", "http://127.0.0.1:9/a", "b"], "one URL at most"),
        (["slack", "--url-env", "UNSET"], "$UNSET"),
        (["slack", "--url-file", "absent"], "No such file"),
        (["slack", "http://127.0.0.1:9/a", "--secret-env", "HOME"], "does not apply to slack"),
        (["slack", "http://127.0.0.1:9/a", "--name", "\udcff"], "UTF-8"),
        (["desktop", "http://127.0.0.1:9/a"], "does not apply to desktop"),
        (["command"], "must name a program"),
        (["irc", "http://127.0.0.1:9/a"], "mattermost"),
    ],
)
def test_mistake_in_add_is_named_and_changes_nothing(lab, arguments, expected):
    stderr = lab.guard("alerts", "add", "--yes", *arguments, status=2).stderr
    assert expected in stderr and TOKEN not in stderr
    assert lab.settings.read_text() == SETTINGS


def test_add_appends_to_an_inline_list(lab):
    lab.settings.write_text(f"alerts = []\n{SETTINGS}")
    lab.guard("alerts", "add", "--yes", "command", "true")
    first, rest = lab.settings.read_text().split("\n", 1)
    added = {"type": "command", "command": ["true"], "min_severity": "high"}
    assert (tomllib.loads(first), rest) == ({"alerts": [added]}, SETTINGS)


def test_add_needs_an_approval(lab):
    lab.protect()
    lab.guard("alerts", "add", "command", "true", status=4)
    lab.guard("alerts", "add", "--yes", "command", "true", cwd=lab.worktree, status=4)
    assert lab.at_terminal("guard alerts add command true", ("[y/N]", "n"))[0] == 4
    assert lab.settings.read_text() == SETTINGS and names(lab) == []


def test_agent_that_tries_to_add_a_destination_is_reported_without_the_url(lab, serve):
    old, new = serve("discord"), serve()
    configure(lab, old.table())
    lab.protect()
    with lab.watching():
        lab.run(["fake-agent", "guard", "alerts", "add", "webhook", new.url, "--yes"], status=4)
        text = old.wait_for("refused an approval").text
    assert "(confirmed) fake-agent" in text and "Ran: guard alerts add webhook *** --yes" in text
    assert TOKEN not in lab.guard("log", "--json").stdout + lab.watch_log.read_text()


def test_add_does_not_approve_another_edit_unseen(lab):
    lab.protect()
    configure(lab, '[[alerts]]\ntype = "command"\ncommand = ["false"]\n')
    assert "accept --settings" in lab.guard("alerts", "add", "--yes", "command", "true", status=4).stderr
    assert names(lab) == []


def test_edit_made_while_add_is_asking_is_neither_approved_nor_lost(lab):
    lab.protect()
    screen = lab.top / "screen"
    edit = f'until grep -qs y/N "{screen}"; do sleep 0.01; done; echo "# slipped in" >> "{lab.settings}"; echo edited'
    status, _ = lab.at_terminal(f'({edit}) & guard alerts add command true 2> "{screen}"', ("edited", "y"))
    assert status == 3 and "changed while you were being asked" in screen.read_text()
    assert lab.settings.read_text() == SETTINGS + "# slipped in\n" and names(lab) == []


def test_running_watcher_takes_up_a_new_destination_without_its_history_or_a_false_alarm(lab, serve):
    old, new = serve(), serve()
    configure(lab, old.table(min_severity="critical"))
    lab.protect()
    with lab.watching():
        lab.sh(PLANT_HOOK)
        old.wait_for("pre-push")
        lab.guard("alerts", "add", "webhook", new.url, "--yes")
        assert "alerts to webhook-2 (127.0.0.1)" in old.wait_for("guard alerts add").text
        lab.sh("git config user.name Else", lab.worktree)
        new.wait_for("user.name")
    assert len(new.received) == 1 and not lab.journal("settings")


def test_unapproved_edit_redirects_nothing_and_is_reported(lab, serve):
    old, new = serve(), serve()
    configure(lab, old.table())
    lab.protect()
    with lab.watching():
        configure(lab, new.table())
        old.wait_for("the edit is not in force")
    with lab.watching():
        lab.sh(PLANT_HOOK)
        old.wait_for("pre-push")
    assert not new.attempts


@pytest.mark.parametrize("is_reachable", [True, False])
def test_removed_destination_hears_of_it_and_then_of_nothing(lab, serve, is_reachable):
    old, new = serve(), serve()
    configure(lab, old.table(min_severity="critical", repos=["/elsewhere", str(lab.main)]))
    lab.protect()
    if not is_reachable:
        old.script.append((503, {}, b""))
    configure(lab, new.table(name="new"))
    shown = lab.guard("accept", "--settings", "--yes").stdout
    assert f'+ url = "http://127.0.0.1:{new.port}/***"' in shown and TOKEN not in shown
    wait_for(lambda: old.attempts, "a sender to start, with no watcher running")
    with lab.watching():
        assert "no more alerts to webhook (127.0.0.1); alerts to new" in old.wait_for("accept --settings").text
        lab.sh(PLANT_HOOK)
        new.wait_for("pre-push")
    assert len(old.received) == 1


def test_sender_started_without_a_watcher_ends_by_itself(lab, serve):
    old = serve()
    configure(lab, old.table())
    lab.protect()
    lab.guard("alerts", "add", "--yes", "command", "true")
    old.wait_for("guard alerts add")
    locks = [name for name in os.listdir(lab.state / "locks") if name.startswith("alerts-")]
    assert locks and not any(Locks(str(lab.state / "locks")).is_held(name, patience=30) for name in locks)


def test_url_file_that_changes_redirects_nothing_until_it_is_approved(lab, serve):
    old, new, file = serve(), serve(), lab.settings.parent / "hook.url"
    file.write_bytes(f"\ufeff{old.url}\r\n".encode())
    configure(lab, old.table(url=None, url_file="hook.url"))
    lab.protect()
    file.write_text(new.url)
    lab.guard("alerts", "add", "--yes", "command", "true", status=4)
    with lab.watching():
        old.wait_for("hook.url was edited")
        lab.sh(PLANT_HOOK)
        old.wait_for("pre-push")
        assert not new.attempts
        shown = lab.guard("accept", "--settings", "--yes").stdout
        assert "hook.url holds another value" in shown and TOKEN not in shown
        old.wait_for("no more alerts")
        lab.sh("git config user.name Else", lab.worktree)
        new.wait_for("user.name")


@pytest.mark.parametrize("options", [[], ["--lost"]])
def test_new_key_keeps_the_destinations_and_is_announced(lab, serve, options):
    service = serve()
    lab.guard("alerts", "add", "webhook", "--url-env", "HOOK", "--yes", env={"HOOK": service.url})
    lab.protect()
    lab.guard("key", "rotate", "--yes", *options)
    key = json.loads(lab.guard("status", "--json").stdout)["key"]["fingerprint"]
    with lab.watching():
        assert service.wait_for("guard key rotate").json["key"] == key


def test_variables_count_as_they_were_at_approval(lab, serve):
    approved, other = serve(), serve()
    options = ("--url-env", "HOOK", "--secret-env", "SECRET", "--yes")
    lab.guard("alerts", "add", "webhook", *options, env={"HOOK": approved.url, "SECRET": "x"})
    lab.protect()
    lab.guard("alerts", "add", "--yes", "command", "true", env={"HOOK": other.url})
    with lab.watching(env={"HOOK": other.url}):
        lab.sh(PLANT_HOOK)
        assert approved.wait_for("pre-push").headers["X-Guard-Signature"]
    assert not other.attempts and approved.url not in lab.settings.read_text()
    assert "approved as they stand" in lab.guard("accept", "--settings", "--yes").stdout
    assert "$HOOK holds another" in lab.guard("accept", "--settings", "--yes", env={"HOOK": other.url}).stdout


def test_filter_given_as_a_worktree_or_subfolder_means_its_repository(lab, serve):
    service = serve()
    lab.protect()
    (lab.main / "sub").mkdir()
    paths = [lab.worktree, lab.main / "sub", lab.main.parent, lab.top / "absent"]
    stderr = lab.guard("alerts", "add", "webhook", service.url, "--yes", *(f"--repo={p}" for p in paths)).stderr
    repos = tomllib.loads(lab.settings.read_text())["alerts"][0]["repos"]
    assert repos == [str(path) for path in (lab.main, lab.main, *paths[2:])]
    for said in (stderr, lab.guard("alerts", "list").stderr):
        assert said.count("covers no protected repository") == 1 and "absent, a filter" in said


def test_destinations_own_url_in_the_repository_reaches_no_log_and_no_chat(lab, serve):
    service, url = serve(), "http://127.0.0.1:9/plain-topic"
    configure(lab, service.table() + f'\n[[alerts]]\ntype = "webhook"\nurl = "{url}"\nrepos = ["/elsewhere"]\n')
    lab.protect()
    with lab.watching():
        lab.sh(f"git config notify.target {url}", lab.worktree)
        text = service.wait_for("notify.target").text
    assert "127.0.0.1:9/***" in text
    assert "plain-topic" not in text + lab.guard("log", "--json").stdout + lab.watch_log.read_text()


def test_commands_in_an_alert_on_the_global_config_work_where_it_says(lab, serve):
    service = serve()
    configure(lab, service.table())
    lab.protect()
    lab.sh("git config --global core.hooksPath /dev/null")
    lab.guard("verify", status=1)
    alert = service.wait_for("core.hookspath")
    assert f"Undo it: guard restore {alert.json['id']}" in alert.text
    assert "/dev/null" in lab.guard("diff", alert.json["id"], cwd=lab.home).stdout
    lab.guard("log", "-n", "10", cwd=lab.home)
    assert "undid 1 finding" in lab.guard("restore", alert.json["id"], cwd=lab.home).stdout


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_remove_keeps_every_comment_and_tells_the_destination(lab, serve, newline):
    service = serve()
    off = '[[alerts]]\ntype = "command"\ncommand = ["false"]\nenabled = false\n'
    gone = f'[[alerts]] # a\n  # b\ntype = "webhook"\nurl = "{service.url}"\nrepos = [\n "/x#y", # c\n]\n'
    kept = '\n# d\n[[alerts]]\ntype = "command"\ncommand = ["true"]\n'
    lab.settings.write_bytes(f"{SETTINGS}{off}{gone}{kept}".replace("\n", newline).encode())
    lab.protect()
    lab.guard("alerts", "remove", "webhook", status=4)
    lab.guard("alerts", "remove", "webhook", "--yes", cwd=lab.worktree, status=4)
    assert "guard alerts list" in lab.guard("alerts", "remove", "other", "--yes", status=2).stderr
    assert TOKEN not in lab.guard("alerts", "remove", "Webhook", "--yes").stdout
    assert lab.settings.read_bytes().decode() == f"{SETTINGS}{off}# a\n  # b\n# c\n{kept}".replace("\n", newline)
    assert names(lab) == ["command"] and "not in force" not in lab.guard("verify").stderr
    with lab.watching():
        service.wait_for("no more alerts to webhook")


@pytest.mark.parametrize(
    "text",
    [
        'alerts = [{type = "command", command = ["true"]}]\n',
        '[[alerts]]\ntype = "command"\ncommand = ["true", """\n[ x ]\n"""]\n',
    ],
)
def test_remove_cuts_out_an_inline_table_and_one_that_quotes_a_header(lab, text):
    lab.settings.write_text(f"unattended_approval = true\n{text}")
    lab.guard("alerts", "remove", "command", "--yes")
    assert {"alerts": []} | tomllib.loads(lab.settings.read_text()) == {"alerts": [], "unattended_approval": True}


def test_sender_without_a_watcher_masks_the_destinations_too(lab, serve):
    service, url = serve(), "http://127.0.0.1:9/plain-topic"
    configure(lab, service.table() + f'\n[[alerts]]\ntype = "webhook"\nurl = "{url}"\nrepos = ["/elsewhere"]\n')
    lab.protect()
    lab.sh(f"git config notify.target {url}", lab.worktree)
    lab.guard("verify", status=1)
    assert "plain-topic" not in json.dumps(service.wait_for("notify.target").json)
    assert "plain-topic" not in lab.guard("log", "--json").stdout


@pytest.mark.parametrize("source", ["url", "url_file"])
def test_no_command_shows_a_destination_that_turns_up_in_a_watched_file(lab, serve, source):
    url = f"http://127.0.0.1:{serve().port}/plain-topic"
    (lab.top / "url").write_text(url + "\n")
    (lab.top / "url").chmod(0o600)
    address = url if source == "url" else lab.top / "url"
    configure(lab, f'[[alerts]]\ntype = "webhook"\n{source} = "{address}"\nrepos = ["/elsewhere"]\n')
    lab.protect(gate=True)
    lab.sh(f"""
        git config alias.tell '!curl {url}'; git config 'url.{url}.insteadOf' x:; git config core.editor '{url}'
        echo 'curl {url}?x=1' >> $G/hooks/commit-msg; echo '{url}' >> $G/info/exclude
    """)
    shown = {"the gate": lab.sh("git commit --allow-empty -m x", status=1)}
    commands = ["verify", "verify --json", "diff", "doctor", "status --json", "restore", "diff ID", "accept ID --yes"]
    for command in (*commands, "protect --yes", "log", "log --json"):
        words = command.replace("ID", lab.incidents()[-1]["id"] if "ID" in command else "").split()
        shown[command] = lab.guard(*words, status=None)
    assert [command for command, done in shown.items() if "plain-topic" in done.stdout + done.stderr] == []
    assert all(url.replace("plain-topic", "***") in shown[name].stdout for name in ("verify --json", "diff ID"))
    assert b"plain-topic" not in (lab.data / "journal.sqlite").read_bytes()
