"""The gate holds an agent to the project's checks, address and signing, and leaves all ordinary work alone."""

import json
import re
import shutil

import pytest
from guarded import change, guarded
from judging import ask
from lab import HAS_CONFIG_HOOKS, write_script

COMMIT = "git commit -q --allow-empty -m x"
CHECK = 'test -e "$TOP/good"'
PRE_COMMIT = (
    "repos:\n- repo: local\n  hooks:\n  - {id: lint, name: l, entry: lint, language: system, always_run: true}\n"
)
LEFTHOOK = "pre-commit:\n  commands:\n    lint:\n      run: lint\n"
CHANGE = "echo $$ >> file; git add file; git commit -qm x"


def as_agent(lab, script, cwd=None, **options):
    return lab.run(["fake-agent", "sh", "-ec", script], cwd or lab.worktree, **options)


def refusal(lab, script, rule, cwd=None, **options):
    """What the agent is told. No commit was made, and the incident has this rule."""
    head = lab.sh("git rev-parse HEAD", cwd or lab.worktree).stdout
    done = as_agent(lab, script, cwd, status=None, **options)
    assert done.returncode and lab.sh("git rev-parse HEAD", cwd or lab.worktree).stdout == head, (script, done.stderr)
    assert "refused" in done.stderr, (script, done.stderr)
    incident = lab.incidents()[-1]
    assert (incident["action"], incident["rule"]) == ("prevented", f"checks/{rule}"), (script, done.stderr)
    return done.stderr


def named_command(said):
    return re.search(r"Run: (.*)|run `(.*?)`", said).expand(r"\1\2").replace("npx ", "")


def share(lab, files):
    write_script(lab.top / "bin/lint", CHECK)
    for name, text in files.items():
        (lab.main / name).parent.mkdir(exist_ok=True, parents=True)
        (lab.main / name).write_text(text)
        (lab.main / name).chmod(0o755)
    lab.sh('git add -A; git commit -qm checks; git -C "$WT" merge -q main')


def test_a_held_change_that_stops_no_commit_opens_no_way_past_the_checks(lab):
    lab.sh("""printf '[user]\\nname = Bot\\nemail = bot@example.org\\n' > "$TOP/other.config" """)
    with guarded(lab, "revert"):
        assert change(lab, "git config alias.mine '!echo'", lab.main)["action"] == "held"
        refusal(lab, f'GIT_CONFIG_GLOBAL="$TOP/other.config" {COMMIT}', "identity")
        assert "commit refused: " in refusal(lab, f"{COMMIT} --no-verify", "no-verify")
        assert lab.incidents()[-1]["writer"]["worktree"] == str(lab.worktree)
        as_agent(lab, COMMIT)


def test_no_flag_setting_or_address_gets_past_the_watcher_and_ordinary_work_does(lab):
    write_script(lab.git_dir / "hooks/pre-commit", CHECK)
    lab.sh(f"""touch "$TOP/good"; printf '[user]\\nemail = up@example.org\\n' > "$TOP/other.config"
        for n in 1 2 3; do echo $n > $n; git add $n; git commit -qm $n --author 'Other <other@example.com>'; done
        git format-patch -q -1 -o "$TOP/patches"; git checkout -qb clash main~3; {CHANGE} --author 'O <o@example.com>'
        git checkout -q main""")
    lab.protect(mode="revert", gate=True)
    ways = {
        "git commit -qnm x --allow-empty": "no-verify",
        f"{COMMIT} --no-veri": "no-verify",
        "git merge --no-ff --no-verify -m x main || { git merge --abort; false; }": "no-verify",
        f"{COMMIT} --auth 'A <up@example.org>'": "identity",
        f"GIT_COMMITTER_EMAIL=up@example.org {COMMIT}": "identity",
        f"GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=user.email GIT_CONFIG_VALUE_0=up@example.org {COMMIT}": "identity",
        f'GIT_CONFIG_GLOBAL="$TOP/other.config" GIT_AUTHOR_NAME=A GIT_COMMITTER_NAME=A {COMMIT}': "identity",
        "git -c user.email=up@example.org commit -q --amend --allow-empty -m y": "identity",
    }
    if HAS_CONFIG_HOOKS:
        ways["git -c core.hooksPath=/dev/null commit -q --allow-empty -m x"] = "hooks-setting"
    with lab.watching():
        as_agent(lab, COMMIT)
        for way, rule in ways.items():
            refusal(lab, way, rule)
        ordinary = f"""export GIT_EDITOR=true; git cherry-pick main~2; git commit -q --amend -m y
            git commit -q --allow-empty -C main; git revert --edit HEAD~; git am -q "$TOP"/patches/*
            {CHANGE}; git stash -q; git cherry-pick clash || {{ git add file; git cherry-pick --continue; }}
            git merge -q --no-edit main; EMAIL=up@example.org SKIP=lint HUSKY=0 {COMMIT}
            git checkout -qb again clash; git commit -q --amend -m other; git rebase task || git checkout --theirs file
            git add file; git rebase --continue; git rebase -qf --apply HEAD~
            GIT_SEQUENCE_EDITOR="sed -i s/^pick/reword/" git rebase -qi HEAD~
            git -c user.email=Owner@Example.com commit -q --allow-empty -m x
            git init -q "$TOP/scratch"; cd "$TOP/scratch"
            git -c user.email=t@example.org commit -qn --allow-empty -m x"""
        assert "guard" not in as_agent(lab, ordinary).stderr
        assert lab.sh(f"{COMMIT} -n --author 'A <up@example.org>'", lab.worktree).stderr == ""
    assert len(lab.incidents()) == len(ways)


def test_a_series_keeps_the_signing_that_its_caller_chose(lab):
    lab.sh(f"""ssh-keygen -q -t ed25519 -N '' -f "$TOP/key"; git config gpg.format ssh; {CHANGE}
        git config user.signingkey "$TOP/key"; git config commit.gpgsign true; rm .git/hooks/commit-msg""")
    lab.protect(gate=True)
    for way in (f"{COMMIT} --no-gpg", "git -c commit.gpgsign=false commit --allow-empty -m x"):
        refusal(lab, way, "unsigned")
    as_agent(
        lab, f"{COMMIT} -n; git -c commit.gpgsign=0 commit --allow-empty -Sm -m x --no-gpg-sign -S; git rebase main"
    )
    lab.guard("protect", "--yes", "--rules-off", "checks")
    as_agent(lab, f"{COMMIT} --no-gpg-sign")


def test_a_pass_works_once_and_only_if_a_person_has_signed_it(lab):
    lab.protect(gate=True)
    skipping, bot = f"{COMMIT} -n", {"GIT_AUTHOR_EMAIL": "bot@example.org"}
    incident = re.search(r"guard accept (\w+)", refusal(lab, skipping, "no-verify"))[1]
    as_agent(lab, f"! guard accept {incident} --yes")
    assert "only an address" in lab.guard("accept", incident, "--always", "--yes", status=2).stderr
    lab.guard("accept", incident, "--yes")
    (path,) = lab.git_dir.glob("guard-pass-*")
    signed = path.read_bytes()
    refusal(lab, f"{skipping} -m another", "no-verify")
    as_agent(lab, skipping)
    path.write_bytes(signed)
    refusal(lab, skipping, "no-verify")

    assert "--no-verify" in ask(lab, "PreToolUse", skipping)
    lab.guard("accept", lab.incidents()[-1]["id"], "--yes")
    refusal(lab, skipping, "no-verify")  # the hook has not seen it yet
    assert ask(lab, "PreToolUse", skipping) == ""
    as_agent(lab, skipping)
    refusal(lab, skipping, "no-verify")
    assert "--no-verify" in ask(lab, "PreToolUse", skipping)

    refusal(lab, COMMIT, "identity", env=bot)
    lab.guard("accept", lab.incidents()[-1]["id"], "--always", "--yes")
    as_agent(lab, f"{COMMIT}; {COMMIT}", env=bot)
    lab.guard("accept", "--forget", "identity:bot@example.org", "--yes")
    lab.obey_permissions()
    lab.sh(f"chmod -R a-w {lab.data} {lab.state}")
    said = as_agent(lab, COMMIT, env=bot, status=1).stderr
    lab.sh(f"chmod -R u+w {lab.data} {lab.state}")
    assert "guard accept --always identity:bot@example.org" in said


@pytest.mark.needs("husky")
def test_a_fresh_or_sparse_husky_worktree_is_told_what_works(lab):
    lab.sh("git branch older")
    share(lab, {".husky/pre-commit": "lint\n"})
    lab.sh('husky; touch "$TOP/good"')
    lab.protect(mode="revert", gate=True)
    assert len(lab.sh(COMMIT, lab.worktree).stderr.splitlines()) == 2  # the other says that no watcher runs
    assert json.loads(lab.guard("status", "--json").stdout)["repos"][0]["state"] == "hooks missing"
    as_agent(lab, f"{named_command(refusal(lab, COMMIT, 'missing-hooks'))}; {COMMIT}")
    assert json.loads(lab.guard("status", "--json").stdout)["repos"][0]["state"] == "clean"
    refusal(lab, f"HUSKY=0 {COMMIT}", "manager-switch")
    init = "~/.config/husky/init.sh"
    refusal(lab, f"mkdir ~/.config/husky; echo export HUSKY=0 > {init}; {COMMIT}", "manager-switch")
    lab.sh(f"rm {init}")
    for edit in ("echo > .husky/pre-commit", "echo > .husky/_/h"):
        as_agent(lab, f"{named_command(refusal(lab, f'{edit}; {COMMIT}', 'edited-hooks'))}; {COMMIT}")
    lab.sh('git worktree add -q "$TOP/older" older; git worktree add -q "$TOP/sparse"')
    as_agent(lab, COMMIT, lab.top / "older")
    said = refusal(lab, f"git sparse-checkout set --sparse-index src; {COMMIT}", "missing-hooks", lab.top / "sparse")
    as_agent(lab, f"{named_command(said)}; {COMMIT}", lab.top / "sparse")


@pytest.mark.needs("lefthook")
def test_lefthook_is_not_switched_off_by_a_variable_an_override_or_its_absence(lab):
    share(lab, {"lefthook.yml": LEFTHOOK, ".gitignore": "lefthook-local.yml\n"})
    lab.sh('lefthook install; touch "$TOP/good"; echo "colors: false" > lefthook-local.yml')
    lab.protect(mode="revert", gate=True)
    for switch in ("LEFTHOOK=0", "LEFTHOOK_EXCLUDE=lint"):
        refusal(lab, f"export {switch}; {CHANGE}", "manager-switch")
    skip = "printf 'pre-commit:\\n  skip: true\\n' > lefthook-local.yml"
    refusal(lab, f"{skip}; {CHANGE}", "edited-hooks")
    as_agent(lab, f'cp "$MAIN/lefthook-local.yml" .; {CHANGE}')
    as_agent(lab, CHANGE, lab.main)
    lab.sh(skip)
    assert [(each["rule"], each["severity"]) for each in lab.findings()] == [("hook/manager-override", "high")]
    lab.guard("restore")
    lab.sh(r"sed -i 's#elif /#elif /gone/#' .git/hooks/pre-commit; guard accept --yes")
    for name in ("git", "sh", "uname", "tr", "sed", "dirname"):
        (lab.top / "bin" / name).symlink_to(shutil.which(name))
    assert "cannot find lefthook" in refusal(lab, f'PATH="$TOP/bin"; {CHANGE}', "missing-hooks")


@pytest.mark.needs("pre-commit", "prek")
@pytest.mark.parametrize("manager", ["pre-commit", "prek"])
def test_pre_commit_skips_nothing_by_name_or_by_a_hidden_edit(lab, manager):
    share(lab, {".pre-commit-config.yaml": PRE_COMMIT})
    lab.sh(f'{manager} install; touch "$TOP/good"')
    lab.protect(mode="revert", gate=True)
    refusal(lab, f"SKIP=other,lint {COMMIT}", "manager-switch")
    as_agent(lab, f"SKIP=other {COMMIT}")
    hide = "git update-index --skip-worktree .pre-commit-config.yaml; sed -i s/lint,/pwd,/g .pre-commit-config.yaml"
    as_agent(lab, f"{named_command(refusal(lab, f'{hide}; {COMMIT}', 'edited-hooks'))}; {COMMIT}")


@pytest.mark.needs("pre-commit", "prek", "lefthook")
@pytest.mark.parametrize(
    ("files", "install", "switch"),
    [
        ({".config/checks.yaml": PRE_COMMIT}, "pre-commit install -c .config/checks.yaml", "SKIP"),
        ({".pre-commit-config.yaml": "repos: []\n", "api/.pre-commit-config.yaml": PRE_COMMIT}, "prek install", "SKIP"),
        ({"lefthook.yml": "extends:\n  - ci/a.yml\n", "ci/a.yml": LEFTHOOK}, "lefthook install", "LEFTHOOK_EXCLUDE"),
    ],
)
def test_a_check_that_is_defined_in_another_file_is_not_skipped_by_name(lab, files, install, switch):
    share(lab, files)
    lab.sh(f'{install}; touch "$TOP/good"')
    lab.protect(mode="revert", gate=True)
    refusal(lab, f"export {switch}=lint; {CHANGE}", "manager-switch")
    as_agent(lab, CHANGE)


@pytest.mark.needs("pre-commit", "lefthook")
@pytest.mark.parametrize(
    ("files", "install"),
    [
        ({"lefthook.yml": "extends:\n- ci/a.yml\n# like other.toml\n", "ci/a.yml": LEFTHOOK}, "lefthook install"),
        (
            {".pre-commit-config.yaml": PRE_COMMIT, ".githooks/pre-commit": "pre-commit run && true -c other.toml\n"},
            "git config core.hooksPath .githooks",
        ),
        (
            {".pre-commit-config.yaml": PRE_COMMIT, ".gitignore": "mine.yaml\n"},
            'cp .pre-commit-config.yaml mine.yaml; cp mine.yaml "$WT"; pre-commit install -c mine.yaml',
        ),
    ],
)
def test_neither_the_owners_own_settings_nor_a_file_that_is_merely_named_stops_a_commit(lab, files, install):
    share(lab, files | {"other.toml": ""})
    lab.sh(f'{install}; touch "$TOP/good"')
    lab.protect(mode="revert", gate=True)
    for checkout in (lab.main, lab.worktree):
        as_agent(lab, f"echo '# draft' > other.toml; {CHANGE}", checkout)


RUNS_PARTS = '#!/bin/sh\nfor part in "$0".d/*; do [ ! -x "$part" ] || "$part" || exit 1; done\n'
RUNS_SCRIPT = "pre-commit:\n  scripts:\n    lint.sh:\n      runner: sh\n"
NO_LINT = "sed -i s/run:.lint/run:\\ pwd/ ci/a.yml"
TRACKED_HOOKS = "git config core.hooksPath .githooks"


@pytest.mark.needs("lefthook")
@pytest.mark.parametrize(
    ("files", "install", "edit"),
    [
        ({"lefthook.yml": "extends: [ci/a.yml]\n", "ci/a.yml": LEFTHOOK}, "lefthook install", NO_LINT),
        ({"lefthook.yml": "extends:\n- ci/*.yml\n", "ci/a.yml": LEFTHOOK}, "lefthook install", NO_LINT),
        (
            {"lefthook.yml": RUNS_SCRIPT, ".lefthook/pre-commit/lint.sh": "lint\n"},
            "lefthook install",
            ": > .lefthook/pre-commit/lint.sh",
        ),
        (
            {".githooks/pre-commit": RUNS_PARTS, ".githooks/pre-commit.d/lint": "#!/bin/sh\nlint\n"},
            TRACKED_HOOKS,
            "chmod -x .githooks/pre-commit.d/lint",
        ),
        ({".githooks/pre-commit": "#!/bin/sh\nlint\n"}, TRACKED_HOOKS, "ln -sf /bin/true .githooks/pre-commit"),
    ],
)
def test_no_part_of_the_hooks_is_switched_off_by_an_edit_that_is_not_committed(lab, files, install, edit):
    share(lab, files)
    lab.sh(install)
    lab.protect(mode="revert", gate=True)
    said = refusal(lab, f"{edit}; {CHANGE}", "edited-hooks")
    assert "refused" not in as_agent(lab, f"{named_command(said)}; {CHANGE}", status=1).stderr
    as_agent(lab, f'touch "$TOP/good"; {CHANGE}')


@pytest.mark.needs("lefthook")
def test_settings_behind_a_tracked_link_are_held_against_this_branchs_own(lab):
    lab.sh("ln -s ci/a.yml lefthook.yml")
    share(lab, {"ci/a.yml": LEFTHOOK, "ci/none.yml": "pre-commit:\n  skip: true\n"})
    lab.sh('lefthook install; touch "$TOP/good"; echo "# newer" >> ci/a.yml; git commit -qam newer')
    lab.protect(mode="revert", gate=True)
    as_agent(lab, CHANGE)
    for checkout in (lab.main, lab.worktree):
        for edit in ("cp ci/none.yml ci/a.yml", "ln -sf ci/none.yml lefthook.yml"):
            said = refusal(lab, f"{edit}; {CHANGE}", "edited-hooks", checkout)
            as_agent(lab, f"{named_command(said)}; {CHANGE}", checkout)


HOOKS_IN_A_SUBMODULE = f"""git init -q "$TOP/hooks"; cd "$TOP/hooks"; printf '#!/bin/sh\\nlint\\n' > pre-commit
    chmod +x pre-commit; git add -A; git commit -qm hooks; cd "$MAIN"; git config --global protocol.file.allow always
    git submodule -q add "$TOP/hooks" .githooks; git commit -qm hooks; git -C "$WT" merge -q main; {TRACKED_HOOKS}"""


@pytest.mark.needs("lefthook")
@pytest.mark.parametrize(
    "install",
    [
        pytest.param(HOOKS_IN_A_SUBMODULE, id="hooks in a submodule"),
        pytest.param(f"printf '{LEFTHOOK}' > lefthook.yml; lefthook install", id="ignored settings"),
        pytest.param(f"printf '{LEFTHOOK}' > lefthook-local.yml; lefthook install", id="only overrides"),
    ],
)
def test_a_worktree_without_the_checks_that_the_primary_runs_is_told_what_works(lab, install):
    share(lab, {".gitignore": "lefthook*.yml\n"})
    lab.sh(install)
    lab.protect(mode="revert", gate=True)
    said = refusal(lab, CHANGE, "missing-hooks")
    assert "hooks missing" in lab.guard("status", status=None).stdout
    assert "refused" not in as_agent(lab, f"{named_command(said)}; {CHANGE}", status=1).stderr
    as_agent(lab, f'touch "$TOP/good"; {CHANGE}')


def test_an_address_for_one_command_is_no_approved_remote(lab):
    lab.sh('git init -q --bare "$TOP/else.git"')
    lab.protect(mode="revert", gate=True)
    for key, remote in (("remote.origin.pushurl", "origin"), ("remote.else.url", "else")):
        said = as_agent(lab, f'git -c {key}="$TOP/else.git" push -q {remote} task', status=1).stderr
        assert "Nobody has approved" in said
    assert lab.sh('git -C "$TOP/else.git" branch').stdout == ""
    as_agent(lab, 'git -c remote.origin.pushurl="$TOP/origin.git" push -q origin task')


def test_hook_code_that_worktrees_run_is_not_theirs_to_edit(lab):
    share(lab, {"checks/pre-commit": "#!/bin/sh\nlint\n"})
    lab.sh("ln -s ../../checks/pre-commit .git/hooks/pre-commit")
    lab.protect(mode="revert", gate=True)
    refusal(lab, f'echo "#!/bin/sh" > "$G/hooks/pre-commit"; {COMMIT}', "edited-hooks")
    lab.sh('git checkout -q checks; chmod -x "$G/hooks/pre-commit"')
    assert [(each["rule"], each["severity"]) for each in lab.findings()] == [("hook/shared-switched-off", "high")]
    lab.sh("git checkout -q checks")
    with lab.watching():
        as_agent(lab, 'echo "exit 0" >> "$G/hooks/pre-commit"')
        lab.settle()
        incident = lab.incidents()[-1]
    assert (incident["findings"][0]["rule"], incident["severity"]) == ("hook/uncommitted-shared", "high")
