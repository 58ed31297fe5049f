import pytest
from installs import trace
from lab import wait_for
from stores import store_of

UNSET = "git config --unset user.email"


def hold_an_email(lab):
    lab.sh("git config user.email me@example.com")
    (held,) = lab.wait_for_incidents()
    assert held["action"] == "held"
    return held["id"]


def open_findings(lab):
    return store_of(lab).open_findings.names()


def test_held_change_that_a_worktree_undoes_is_put_back_each_time(lab):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching():
        hold_an_email(lab)
        for number in (2, 3):
            lab.sh(UNSET, lab.worktree)
            undoing = lab.wait_for_incidents(number)[-1]
            assert (undoing["action"], undoing["writer"]["worktree"]) == ("reverted", str(lab.worktree))
            lab.settle()
            assert lab.sh("git config --local user.email").stdout == "me@example.com\n"
    assert len(lab.incidents()) == 3


def test_in_alert_mode_it_is_alerted_on_once_with_the_way_back(lab):
    trace(lab)
    lab.protect()
    with lab.watching():
        held = hold_an_email(lab)
        lab.sh(UNSET, lab.worktree)
        undoing = lab.wait_for_incidents(2)[-1]
        lab.settle()
        assert (undoing["action"], undoing["alert"]) == ("alerted", True) and len(lab.incidents()) == 2
        assert f"guard accept {held}" in undoing["findings"][0]["advice"]
        assert "- user.email = me@example.com" in lab.guard("diff", undoing["id"]).stdout
        lab.guard("accept", held, "--yes")
    assert lab.sh("git config --local user.email").stdout == "me@example.com\n"


@pytest.mark.parametrize("script", [UNSET, "guard restore"])
def test_the_owner_takes_a_held_change_back_in_silence(lab, script):
    trace(lab)
    lab.protect(mode="revert")
    with lab.watching():
        hold_an_email(lab)
        lab.sh(script)
        lab.settle()
        wait_for(lambda: not open_findings(lab))
    assert not lab.holds("git config --local user.email")
    assert [incident for incident in lab.incidents()[1:] if incident.get("by") != "restore"] == []


def test_global_config_written_from_the_owners_worktree_is_held(lab):
    trace(lab)
    lab.protect("--owner-worktree", lab.worktree, mode="revert")
    with lab.watching():
        lab.sh("git config --global core.hooksPath /somewhere", lab.worktree)
        (incident,) = lab.wait_for_incidents()
    assert (incident["action"], incident["writer"]["origin"]) == ("held", "owner")
