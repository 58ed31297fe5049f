"""Approving says which checks could not run afterwards, and the command that it names mends them."""

import re

import pytest
from lab import HAS_CONFIG_HOOKS, write_script

NOTING = 'echo ran >> "$TOP/noted"'
WARNING = "will not run"


def check_runs(lab, cwd=None):
    return lab.holds('rm -f "$TOP/noted"; git commit -q --allow-empty -m x; test -e "$TOP/noted"', cwd)


def mend(lab, said):
    """Types the first command that was named, as a person would."""
    command = re.search(r"(?m)[Rr]un: (cd .* guard allow -- .*)$", said)[1]
    assert lab.at_terminal(command.replace("guard allow --", "guard allow --yes --", 1))[0] == 0


@pytest.fixture
def checked(lab):
    write_script(lab.git_dir / "hooks/pre-commit", NOTING)
    (lab.git_dir / "hooks/commit-msg").unlink()
    return lab


@pytest.fixture
def husky(lab):
    write_script(lab.top / "bin/npx", 'exec "$@"')
    lab.sh(f"mkdir .husky; echo '{NOTING}' > .husky/pre-commit; git add .; git commit -qm husky; husky")
    lab.sh("git merge -q main", lab.worktree)
    return lab


BREAKAGES = {
    "chmod -x .git/hooks/pre-commit": "no run bit",
    "rm .git/hooks/pre-commit": "is removed",
    "mv .git/hooks/pre-commit .git/hooks/pre-commit.off": "is removed",
    "git config core.hooksPath /nowhere": "git looks in /nowhere",
    "git config core.hooksPath /dev/null": "git looks in /dev/null",
    "git config --global core.hooksPath ~/none": "git looks in",
    'mkdir ~/h; echo : > ~/h/post-merge; chmod +x ~/h/*; git config core.hooksPath "$HOME/h"': "git looks in",
    "git config extensions.worktreeConfig true; git config --worktree core.hooksPath /nowhere": "git looks in",
    r"perl -pi -e 's/\n/\r\n/' .git/hooks/pre-commit": "Windows line ends",
}


@pytest.mark.parametrize("script", BREAKAGES)
def test_accept_names_the_check_and_a_command_that_mends_it(checked, script):
    assert WARNING not in checked.guard("protect", "--yes").stdout
    checked.sh(script)
    said = checked.guard("accept", "--yes").stdout
    assert f"pre-commit will not run in {checked.main}" in said and BREAKAGES[script] in said
    assert not check_runs(checked)
    mend(checked, said)
    assert check_runs(checked)


@pytest.mark.parametrize("script", list(BREAKAGES)[:4])
def test_bringing_a_change_back_is_judged_before_it_is_on_disk(checked, script):
    checked.guard("protect", "--yes")
    checked.sh(f"{script}; guard restore", cwd=checked.main)
    assert check_runs(checked)
    status, screen = checked.at_terminal(f"guard accept {checked.incidents()[-1]['id']}", ("[y/N]", "n"))
    assert status == 4 and screen.index(BREAKAGES[script]) < screen.index("[y/N]")


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("chmod -x .git/hooks/pre-commit", "no run bit"),
        ("ln -sf ../../gone .git/hooks/pre-commit", "leads nowhere"),
        ("mkdir empty; git config core.hooksPath empty", "git looks in"),
        ("git config core.hooksPath .git/hooks", "app-task/.git/hooks"),
    ],
)
def test_a_first_protect_says_so_before_it_asks(checked, script, why):
    checked.sh(script)
    status, screen = checked.at_terminal("guard protect", ("[y/N]", "y"))
    assert status == 0 and screen.index(why) < screen.index("[y/N]")


@pytest.mark.needs("husky")
def test_husky_without_its_shims_in_any_checkout(husky):
    said = husky.guard("protect", "--yes").stdout
    assert re.findall(r"(\S+) will not run in (\S+):", said) == [("pre-commit", str(husky.worktree))]
    mend(husky, said)
    assert check_runs(husky, husky.worktree)
    husky.sh("git config core.pager less")
    assert WARNING not in husky.guard("accept", "--yes").stdout


@pytest.mark.needs("husky")
def test_half_an_upgrade_of_husky(husky):
    husky.sh("rm -r .husky/_; chmod +x .husky/pre-commit; git config core.hooksPath .husky; guard protect --yes")
    husky.sh("git config core.hooksPath .husky/_")
    said = husky.guard("accept", "--yes").stdout
    assert f"pre-commit will not run in {husky.main}:" in said
    mend(husky, said)
    assert check_runs(husky)


@pytest.mark.parametrize(
    "script",
    [
        "echo '# more' >> .git/hooks/pre-commit",
        'mkdir ~/h; mv .git/hooks/pre-commit ~/h; git config core.hooksPath "$HOME/h"',
        "rm .git/hooks/*.sample; git config core.pager less",
        pytest.param(
            "rm .git/hooks/pre-commit; git config hook.x.event pre-commit; git config hook.x.command true",
            marks=pytest.mark.skipif(not HAS_CONFIG_HOOKS, reason="git is older than 2.54"),
        ),
    ],
)
def test_nothing_is_said_while_every_check_can_run(checked, script):
    checked.guard("protect", "--yes")
    checked.sh(script)
    said = checked.guard("accept", "--yes").stdout
    assert "Approved" in said and WARNING not in said


def test_the_gate_says_so_before_it_asks_whether_to_keep_a_change(lab):
    write_script(lab.git_dir / "hooks/commit-msg", NOTING)
    lab.guard("protect", "--yes")
    lab.sh("chmod -x .git/hooks/commit-msg")
    status, screen = lab.at_terminal("git commit -q --allow-empty -m x", ("Keep it?", "y"), env={"NO_COLOR": "1"})
    assert status == 0 and screen.index(f"commit-msg {WARNING}") < screen.index("Keep it?")
    mend(lab, screen)
    assert check_runs(lab)


def test_the_gate_says_so_before_it_asks_whether_to_bring_a_change_back(lab):
    write_script(lab.git_dir / "hooks/commit-msg", NOTING)
    lab.guard("protect", "--yes", "--mode", "strict")
    with lab.watching():
        lab.sh("chmod -x .git/hooks/commit-msg")
        lab.wait_for_incidents()
        _, screen = lab.at_terminal("git commit -q --allow-empty -m x", ("Bring it back?", "y"))
    assert screen.index(f"commit-msg {WARNING}") < screen.index("Bring it back?")
    assert lab.findings() == [] and not check_runs(lab)
