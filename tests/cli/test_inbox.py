"""`guard review`, and what `status` and `log` say of the inbox."""

import json

import pytest
from installs import trace
from lab import wait_for
from stores import second_repository, store_of
from terminal import PROMPT, Terminal
from watching import status, subjects, wait_until_unset

SKIP_CHECKS = "fake-agent git commit -q --allow-empty --no-verify -m work"
KEYS = r"\[q\]uit $"


def waiting(lab, *command):
    done = lab.guard(*(command or ["review"]), "--json", cwd=lab.top, status=None)
    entries = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == (bool(entries) and not command), done.stderr
    return entries


def names(lab):
    return [" ".join(subjects(entry)) if entry["kind"] == "change" else entry["event"] for entry in waiting(lab)]


@pytest.mark.quick
def test_whatever_is_settled_or_has_gone_leaves_the_inbox(lab):
    assert "Nothing waits" in lab.guard("review").stdout
    lab.protect(lab.main, other := second_repository(lab), gate=True)
    for _ in range(3):
        assert not lab.holds(SKIP_CHECKS)
    (refused,) = names(lab)
    lab.sh("git config core.pager 'planted'; git config pull.rebase true")
    assert lab.guard("status").stdout.startswith("2 items wait for you")
    for key in ("core.editor", "core.sshcommand", "core.askpass"):
        lab.sh(f"guard verify || git config {key} planted")
    lab.guard("verify", status=1)
    lab.sh("git config core.editor planted", other)
    assert names(lab) == [refused, "core.pager", "core.editor", "core.sshcommand", "core.askpass", "core.editor"]
    _, pager, editor, ssh, *_ = entries = waiting(lab)
    assert all(entry in lab.journal() for entry in entries) and waiting(lab, "log", "--unreviewed") == entries
    assert [item["id"] for item in status(lab)["waiting"]] == [entry["id"] for entry in entries]
    assert "(3 times)" in lab.guard("review", status=1).stdout

    lab.guard("accept", "--yes", pager["id"], editor["id"])
    lab.guard("restore", ssh["id"])
    lab.sh("git config --unset core.askpass")
    assert names(lab) == [refused, "core.editor"]
    lab.guard("unprotect", "--yes", other)
    assert names(lab) == [refused]
    with Terminal(lab) as owner:
        owner.send("guard review\n")
        assert "--no-verify" in owner.expect(KEYS)
        assert "Nothing waits" in owner.type("k")
    assert lab.holds(SKIP_CHECKS) and not lab.holds(SKIP_CHECKS) and names(lab) == [refused]
    lab.guard("diff", waiting(lab)[0]["id"])
    assert names(lab) == []


def test_each_key_at_a_terminal(lab):
    trace(lab)
    lab.protect(mode="revert", gate=True)
    with lab.watching():
        for number, key in enumerate(("core.pager", "core.pager", "alias.co", "core.editor", "core.askpass"), 1):
            lab.sh(f"fake-agent git config {key} \"$(printf 'planted\\033[2J')\"", lab.worktree)
            lab.wait_for_incidents(number)
        wait_until_unset(lab, "planted")
        lab.sh("fake-agent git sparse-checkout set nothing")
        wait_for(lambda: "sparse" in names(lab))
        with Terminal(lab) as owner:
            for number, key in enumerate(("user.email", "user.name", "core.sshcommand"), 6):
                owner.type(f"git config {key} mine")
                lab.wait_for_incidents(number)
            assert "[q]uit" not in owner.type("fake-agent guard review", status=1)
            owner.send("guard review\n")
            first = owner.expect(KEYS)
            assert all(text in first for text in ("1 of 8", "(2 times)", "fake-agent", "+", "planted"))
            assert "\x1b" not in first and "[u]ndo" not in first
            for key in "dkasdku":
                owner.send(key)
                owner.expect(KEYS)
            assert "1 item waits" in owner.type("d", status=1)
            assert names(lab) == ["core.askpass"]
            owner.send("guard review\n")
            owner.expect(KEYS)
            owner.type("q", status=1)
        local = lab.sh("git config --local --name-only --list").stdout.split()
        assert {"alias.co", "core.editor", "user.email", "core.sshcommand"} <= {*local}
        assert not {"core.pager", "core.askpass", "user.name"} & {*local}
        assert [finding["key"] for finding in lab.findings()] == ["core.sshcommand"]
        assert status(lab)["repos"][0]["allow"] == ["core.editor"]
        lab.guard("restore", waiting(lab)[0]["id"])
        assert names(lab) == []


def test_keeping_an_old_item_takes_no_later_approval_away_unasked(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching():
        for number, write in enumerate(("echo '*.py' >> $G/info/exclude", "git config core.pager planted"), 1):
            lab.run(["fake-agent", "sh", "-c", write], lab.worktree)
            lab.wait_for_incidents(number)
    lab.sh("echo keys.txt >> $G/info/exclude; git config core.pager precious; guard accept --yes")
    with Terminal(lab) as owner:
        owner.send("guard review\n")
        assert "+ *.py" in owner.expect(KEYS)
        owner.send("k")
        assert "core.pager" in owner.expect(rf"{KEYS}|y/N")
        owner.send("k")
        assert "precious" in owner.expect(rf"y/N|{PROMPT}")
        owner.type("n", status=1)
    assert lab.holds("git check-ignore keys.txt && git check-ignore a.py && git config core.pager | grep precious")


def test_always_is_not_offered_where_it_would_allow_every_key(lab):
    lab.protect()
    lab.sh("chmod 666 $G/config")
    with Terminal(lab) as owner:
        owner.send("guard review\n")
        shown = owner.expect(KEYS)
    assert "[k]eep" in shown and "[a]lways" not in shown


def test_status_says_once_what_holds_for_every_worktree(lab):
    lab.sh('git worktree add -q "$TOP/third"; guard protect; rm "$G/hooks/pre-push"')
    lab.sh("git config --remove-section hook.guard-pre-push")
    shown = lab.guard("status").stdout
    assert shown.count("The gate does not run") == 1 and "lists 2 more" in shown


def test_log_since(lab):
    lab.protect()
    store_of(lab).journal.append("store", detail="old", time="2020-06-30T12:00:00.000Z")

    def has_old(since):
        entries = waiting(lab, "log", "--since", since)
        assert entries[0]["kind"] == "approval"
        return entries[-1].get("detail") == "old"

    assert not any(map(has_old, ("2h", "3 Days ago", "Yesterday", "2020-07-02", "2020-06-30T12:01Z")))
    assert all(map(has_old, ("2020-06-29 14:00", "2020-06-30t12:00z", "99999w")))
    assert "is no time" in lab.guard("log", "--since", "soon", status=2).stderr
