"""The owner's work on the global config stays, and can be settled from where it is done."""

import pytest
from installs import trace
from lab import wait_for
from watching import PATIENT_WITH_FILES

pytestmark = pytest.mark.fresh_processes

IN_DOTFILES = """mkdir ~/dotfiles; cd ~/dotfiles; mv ~/.gitconfig gitconfig; ln -s dotfiles/gitconfig ~/.gitconfig
git init -q; git add .; git commit -qm one; git switch -qc signing
git config -f gitconfig user.signingkey new; git commit -qam two; git switch -q main"""
INCLUDING = "git config --global includeIf.gitdir:~/client/.path ~/client"
BY_WHOM = pytest.mark.parametrize(
    ("wrapper", "action", "origin"), [("", "held", "owner"), ("fake-agent", "reverted", "agent")]
)


def outcome_of(lab, script, cwd):
    lab.protect(mode="revert")
    with lab.watching(wrapper=PATIENT_WITH_FILES):
        lab.sh(script, cwd)
        incident = lab.wait_for_incidents()[0]
    return incident["action"], incident["writer"]["origin"]


@BY_WHOM
def test_the_keys_of_a_newly_included_file_are_its_includers(lab, wrapper, action, origin):
    trace(lab)
    lab.sh("git config -f ~/client user.email me@client.example")
    assert outcome_of(lab, f"{wrapper} {INCLUDING}", lab.home) == (action, origin)
    assert lab.holds("grep -q me@client ~/client")
    assert lab.holds("grep -q client ~/.gitconfig") == (action == "held")


@pytest.mark.parametrize(
    "script",
    [
        r"sed -i '$a [include]\n\tpath = ~/client' ~/.gitconfig",
        "git config --global include.path outer",
        "git config --global include.path link",
        "git config --global include.path client; git config -f ~/client user.name Planted",
        "ln -sf client ~/.gitconfig",
    ],
)
def test_an_older_file_is_left_and_the_way_into_it_is_undone(lab, script):
    lab.sh("git config -f client user.email me@client.example; git config -f outer include.path client", lab.home)
    lab.sh("ln -s client link; cp .gitconfig approved", lab.home)
    lab.protect(mode="revert")
    lab.sh(script, lab.worktree)
    older = {name: (lab.home / name).read_text() for name in ("client", "outer")}
    with lab.watching():
        incident = lab.wait_for_incidents()[0]
        wait_for(lambda: not lab.findings())
        assert lab.holds("cmp ~/.gitconfig ~/approved")
        assert {name: (lab.home / name).read_text() for name in older} == older
        lab.guard("accept", "--yes", incident["id"])
    assert lab.sh("git config user.email").stdout == "me@client.example\n" and not lab.findings()
    assert {name: (lab.home / name).read_text() for name in older} == older


def test_a_key_planted_in_a_file_that_was_in_view_is_undone_and_the_owners_include_stays(lab):
    trace(lab)
    lab.sh("git config -f ~/extra color.ui auto")
    lab.protect(mode="revert")
    with lab.watching():
        lab.sh("git config --global includeIf.gitdir:/.path extra")
        wait_for((lab.data / "seen/user.json").exists, "the watcher to see the include")
        lab.sh("fake-agent git config -f ~/extra user.email planted@example.com")
        wait_for(lambda: len(lab.incidents()) == 1 and not lab.findings())
    assert lab.sh("git config color.ui; git config user.email").stdout == "auto\nowner@example.com\n"


@BY_WHOM
@pytest.mark.parametrize("command", ["pull -q . signing", "switch -q signing"])
def test_what_git_checks_out_among_the_dotfiles_is_that_gits(lab, command, wrapper, action, origin):
    trace(lab)
    lab.sh(IN_DOTFILES)
    assert outcome_of(lab, f"{wrapper} git {command}", lab.home / "dotfiles") == (action, origin)
    assert lab.holds("git config user.signingkey") == (action == "held")


def test_a_later_write_is_not_put_down_to_the_owners_checkout(lab):
    trace(lab)
    lab.sh(IN_DOTFILES)
    script = "git switch -qc other; sed s/owner@/planted@/ gitconfig > new; mv new gitconfig"
    assert outcome_of(lab, script, lab.home / "dotfiles")[0] == "reverted"


def test_a_write_is_not_put_down_to_a_git_that_waits_for_the_owners_editor(lab):
    trace(lab)
    lab.sh(f"{IN_DOTFILES}; git commit -q --allow-empty -m three")
    editing = (
        "sed s/owner@/planted@/ gitconfig > new; mv new gitconfig; while grep -q planted@ gitconfig; do :; done; :"
    )
    script = f"GIT_SEQUENCE_EDITOR='{editing}' git rebase -qi HEAD~1"
    assert outcome_of(lab, script, lab.home / "dotfiles")[0] == "reverted"


def test_commands_say_when_they_cover_only_the_global_config(lab):
    lab.protect()
    assert "only your global" in lab.guard("pause", "--yes", "1m", cwd=lab.home).stderr
    assert "only your global" in lab.guard("allow", "--yes", "--", "true", cwd=lab.home).stderr
    assert "only your global" not in lab.guard("pause", "--yes", "1m").stderr
    assert "still paused" in lab.guard("resume", cwd=lab.home).stdout


@pytest.mark.parametrize("folder", [".", "dotfiles"])
def test_the_global_config_is_settled_without_a_protected_repository_at_hand(lab, folder):
    lab.sh(IN_DOTFILES)
    lab.protect()
    here = lab.home / folder
    lab.guard("diff", cwd=here, status=3)  # it has no findings, and "none" would mislead
    lab.guard("allow", "--yes", "--", "git", "config", "--global", "user.name", "One", cwd=here)
    assert lab.findings() == []
    lab.guard("pause", "--yes", "1m", cwd=here)
    lab.sh("git config --global user.name Two")
    assert "user.name" in lab.guard("diff", cwd=here, status=1).stdout
    lab.guard("accept", "--yes", cwd=here)
    assert "Resumed" in lab.guard("resume", cwd=here).stdout
    lab.sh("git config --global user.name Three")
    lab.guard("verify", cwd=here, status=3)
    lab.guard("restore", cwd=here)
    assert lab.sh("git config user.name").stdout == "Two\n"


def test_a_command_in_another_unprotected_repository_approves_nothing_global(lab):
    lab.protect()
    lab.sh('git init -q "$TOP/other"; git config --global user.name Two')
    assert "is not protected" in lab.guard("accept", "--yes", cwd=lab.top / "other", status=3).stderr
    (lab.top / "plain").mkdir()
    lab.guard("accept", "--yes", lab.top / "plain", status=3)


def test_an_ignore_file_that_has_moved_behind_a_link_is_mended_where_it_now_is(lab):
    lab.sh("mkdir -p .config/git one two; echo '*.o' | tee one/ignore > two/ignore", lab.home)
    lab.sh("ln -s ~/one/ignore ~/.config/git/ignore")
    lab.protect(mode="revert")
    lab.sh("ln -sf ~/two/ignore ~/.config/git/ignore; rm -r ~/one")
    assert lab.findings() == []
    with lab.watching():
        for write in ("echo src >> ~/two/ignore", "echo > ~/two/ignore"):
            lab.settle()
            lab.sh(f"fake-agent sh -c '{write}'", lab.worktree)
            wait_for(lambda: (lab.home / "two/ignore").read_text() == "*.o\n", "the revert")
    assert lab.findings() == [] and (lab.home / ".config/git/ignore").resolve() == lab.home / "two/ignore"
