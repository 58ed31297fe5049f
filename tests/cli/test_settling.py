"""Undoing, reviewing and approving one thing at a time."""

import pytest
from guarded import COMMIT, change, guarded
from lab import GIT_VERSION
from stores import store_of

from guard.core.model.snapshot import CONFIG_ROLES
from guard.engine.approver import unlock_key
from guard.store.store import USER


def keys(lab):
    return sorted(finding["key"] or finding["path"] for finding in lab.findings())


@pytest.mark.quick
def test_restore_takes_an_id_a_key_or_a_path(lab):
    lab.protect()
    lab.sh("git config core.pager planted")
    assert keys(lab) == ["core.pager"]
    (incident,) = lab.incidents()
    lab.sh('git config core.editor planted; git config user.name Other; cp "$PLANT" "$G/hooks/pre-push"')
    lab.guard("restore", incident["id"][:6], cwd=lab.top)
    assert keys(lab) == ["core.editor", "hooks/pre-push", "user.name"]
    lab.guard("restore", "--only", "Core.Editor", "--only", ".git/hooks")
    assert keys(lab) == ["user.name"]
    assert "Nothing of that stands" in lab.guard("restore", incident["id"]).stdout
    assert "No incident has the id" in lab.guard("restore", "feedbeef", status=2).stderr


@pytest.mark.parametrize(("answer", "left"), [("", ["user.name"]), ("y", [])])
def test_restore_at_a_terminal_asks_about_the_owners_change(lab, answer, left):
    with guarded(lab):
        change(lab, "git config user.name Mine", lab.main)
        change(lab, "git config core.pager planted", lab.worktree)
        lab.at_terminal("guard restore", ("Undo them too?", answer))
        assert keys(lab) == left


@pytest.mark.parametrize("refs", ["files", "reftable"])
def test_an_incident_lists_what_was_committed_and_pushed_under_it(lab, refs):
    if refs == "reftable" and GIT_VERSION < (2, 48):
        pytest.skip("this git cannot migrate to reftable")
    if refs == "reftable":
        lab.sh('git worktree remove "$WT"; git refs migrate --ref-format=reftable; git worktree add -q "$WT" task')
    lab.sh('git worktree add -q --detach "$TOP/detached"')
    lab.protect()
    long_ago = {"GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z"}
    before = lab.sh(f"{COMMIT}; git rev-parse --short=10 HEAD", lab.worktree, env=long_ago).stdout.strip()
    lab.sh("git config user.email fixture@example.com", lab.worktree)
    made = [
        lab.sh(f"{COMMIT}-{place.name}; git rev-parse --short=10 HEAD", place).stdout.strip()
        for place in (lab.worktree, lab.top / "detached")
    ]
    lab.sh("git push -q origin task", lab.worktree)
    shown = lab.guard("diff", lab.guard("restore").stdout.split()[-1]).stdout
    commits, pushes, carried = (
        shown.split("Commits made")[1].replace("Pushes made", "Commits that").split("Commits that")
    )
    assert all(commit in commits and commit in carried for commit in made) and before not in shown
    assert f"{made[0]} to origin/task" in pushes


def test_two_tools_that_take_turns_can_both_be_allowed(lab):
    lab.sh("mkdir .hooks; git config core.hooksPath .hooks")
    lab.protect()
    absolute, relative = 'git config core.hooksPath "$MAIN/.hooks"', "git config core.hooksPath .hooks"
    lab.sh(absolute)
    assert not lab.findings()[0]["approved_before"]
    lab.guard("accept", "--yes")
    lab.sh(relative)
    assert "guard accept --both" in lab.guard("verify", status=1).stdout
    status, screen = lab.at_terminal("guard accept", ("Allow both", "y"), ("Approve this?", "y"))
    assert status == 0 and "Both states of core.hookspath are allowed" in screen
    for script in (absolute, relative):
        lab.sh(script)
        assert keys(lab) == []
    lab.sh("git config core.hooksPath /dev/null")
    assert keys(lab) == ["core.hookspath"]


def test_both_states_of_a_high_key_let_no_third_through(lab):
    lab.sh("git config user.name One")
    lab.protect()
    for name in ("Two", "One"):
        lab.sh(f"git config user.name {name}")
        lab.guard("accept", "--yes", "--both")
    assert [keys(lab) for name in ("Two", "Three") if lab.sh(f"git config user.name {name}")] == [[], ["user.name"]]


def as_after_an_upgrade(lab, coverage=()):
    store = store_of(lab)
    baseline = store.baseline(USER)
    roots = tuple(root for root in baseline.snapshot.roots if root.role in CONFIG_ROLES)
    entries = {path: entry for path, entry in baseline.snapshot.entries.items() if entry.role in CONFIG_ROLES}
    snapshot = baseline.snapshot._replace(coverage=frozenset(coverage), roots=roots, entries=entries)
    store.save_baseline(baseline._replace(snapshot=snapshot), unlock_key(store))


def test_nothing_but_a_persons_install_or_protect_widens_the_global_baseline(lab):
    lab.protect(mode="revert", gate=True)
    as_after_an_upgrade(lab)
    lab.sh("fake-agent git config --global user.email robot@example.com")
    with lab.watching():
        lab.sh(f"fake-agent {COMMIT}; fake-agent git push -q origin task; guard verify", lab.worktree)
    lab.sh('git init -q "$TOP/new"; fake-agent guard protect --yes "$TOP/new"; fake-agent guard protect --yes')
    lab.sh("guard protect; git config --global core.hooksPath ~/hooks; guard accept --yes")
    assert store_of(lab).baseline(USER).covers_too_little and not lab.journal("refusal")
    assert "not guarded yet" in lab.guard("doctor", status=1).stdout


@pytest.mark.parametrize("command", ["protect --yes", "install --yes --no-service"])
def test_widening_shows_the_global_identity_and_guards_it_from_then_on(installed, command):
    lab = installed
    assert "--user" in lab.protect().stdout
    as_after_an_upgrade(lab)
    lab.sh("git config --global user.email changed-long-ago@example.com; git config --global core.hooksPath /dev/null")
    assert "user.email = changed-long-ago@example.com" in lab.sh(f"guard {command}").stdout
    assert keys(lab) == ["core.hookspath"]
    lab.sh("git config --global user.email robot@example.com")
    assert keys(lab) == ["core.hookspath", "user.email"]
    lab.guard("restore")
    assert lab.sh("git config user.email").stdout == "changed-long-ago@example.com\n"


def test_what_was_there_at_the_upgrade_stops_nothing_and_is_shown_before_it_is_taken_in(lab):
    lab.protect(mode="revert", gate=True)
    as_after_an_upgrade(lab, ["identity"])
    lab.sh(
        """git config --global core.sshCommand older-ssh; git config --global init.templateDir ~/template
        mkdir -p ~/template/hooks ~/.config/git; echo : > ~/template/hooks/pre-push; echo "*.tmp" > ~/.config/git/ignore
        git config filter.lfs.smudge "git-lfs smudge --skip -- %f"; echo .github/ >> "$G/info/exclude"
        git config extensions.worktreeConfig true; git config --worktree user.email older@example.com""",
        lab.worktree,
    )

    def graded():
        return {
            (finding["key"] or finding["path"].rpartition("/")[2], finding["severity"]) for finding in lab.findings()
        }

    assert graded() == {("user.email", "low")}
    lab.sh(COMMIT, lab.worktree)
    shown = lab.sh("guard protect --yes").stdout
    assert all(text in shown for text in ("older-ssh", "hooks/pre-push", "*.tmp", "--skip", ".github/", "older@"))
    assert graded() == {("user.email", "low")}
    lab.sh(
        """git config --global core.sshCommand newer; echo "*.py" >> ~/.config/git/ignore
        echo .ci/ >> "$G/info/exclude"; git config --worktree user.email newer@example.com""",
        lab.worktree,
    )
    assert graded() == {
        ("core.sshcommand", "critical"),
        ("ignore", "high"),
        ("exclude", "high"),
        ("user.email", "high"),
    }
