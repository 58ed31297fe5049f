"""Names that differ only in letter case, or in how an accent is encoded, are one name on a Mac."""

import json
import os
import subprocess
import unicodedata

from lab import wait_for, write_script
from stores import store_of

from guard.engine.disarm import Disarmer
from guard.system.paths import as_stored, ignores_case, lies_within
from guard.system.removers import is_being_emptied


def test_paths_are_spelled_and_compared_as_they_are_stored(mac):
    stored = mac.top / unicodedata.normalize("NFD", "Café/Code")
    stored.mkdir(parents=True)
    typed = f"{mac.top}/{unicodedata.normalize('NFC', 'CAFÉ')}/code"
    assert ignores_case(f"{typed}/absent/1")
    assert as_stored(f"{typed}/Absent") == f"{stored}/Absent"
    assert lies_within(f"{typed}/absent/file", f"{stored}/ABSENT")
    assert not lies_within(f"{typed}2", str(stored))


def test_repository_has_one_baseline_however_its_path_is_typed(mac):
    mac.sh('git worktree add -q "$TOP/HOME/../Second"')
    assert f"{mac.main} is protected" in mac.guard("protect", "--yes", "--mode", "alert", mac.top / "APP").stdout
    assert "already protected" in mac.guard("protect", "--yes", mac.main).stdout
    for checkout in ("app", "App", "APP-task", "second"):
        assert mac.sh("git commit -q --allow-empty -m more", mac.top / checkout).stderr == ""
        assert mac.findings(mac.top / checkout) == []
    repos = json.loads(mac.guard("status", "--json").stdout)["repos"]
    assert [repo["path"] for repo in repos if not repo["user"]] == [str(mac.main)]


def test_hook_in_another_letter_case_is_shown_and_disarmed(mac):
    write_script(mac.git_dir / "hooks/Post-Merge", "true")
    assert "hooks/Post-Merge" in mac.protect(mode="revert").stdout
    store = store_of(mac)
    (baseline,) = store.sound_repo_baselines()
    disarmer = Disarmer(store, baseline.repo)
    disarmer.aim(baseline)
    mac.sh('cp "$PLANT" "$G/hooks/Pre-Commit"')
    disarmer.disarm(f"{mac.git_dir}/hooks/Pre-Commit")
    mac.sh("git commit -q --allow-empty -m more")
    assert not mac.ran.exists()


def test_worktree_that_is_being_removed_is_told_from_one_that_lost_its_pointer(mac):
    assert not is_being_emptied(str(mac.worktree))
    # It stops at its first question, so it is under way for as long as the test needs.
    reading, writing = os.pipe()
    with mac.start(["rm", "-ri", "../App-Task"], stdin=reading, stderr=subprocess.DEVNULL) as remover:
        try:
            wait_for(lambda: is_being_emptied(str(mac.worktree)), "rm to be seen")
            assert not is_being_emptied(str(mac.main))
        finally:
            remover.kill()
            os.close(reading)
            os.close(writing)
    assert not is_being_emptied(str(mac.worktree))


def test_an_agents_write_is_judged_by_the_file_that_it_would_reach(mac):
    mac.protect()
    refused = [
        "echo '[core] hooksPath = x' >> ../app/.git/CONFIG",
        "cp ../plant ../APP/.git/Hooks/pre-commit",
        "cp ../plant ../app/.GIT/hooks/Pre-Push",
        "rm ../app/.git/hooks/COMMIT-MSG",
        "echo /elsewhere > ../app/.git/CommonDir",
        "echo '* -diff' > ../app/.git/Info/Attributes",
        "echo 'gitdir: /elsewhere' > .GIT",
        "cd ../App && git config core.hooksPath /dev/null",
        "echo '[core] hooksPath = x' >> ~/.GitConfig",
        "rm -r ~/.LOCAL/share/Dotgit-Guard",
    ]
    passed = ["echo x > CONFIG", "mkdir Hooks; cp ../plant Hooks/Pre-Commit", "cat ../app/.git/CONFIG"]
    statuses = {line: mac.guard("explain", line, cwd=mac.worktree, status=None).returncode for line in refused + passed}
    assert statuses == dict.fromkeys(refused, 1) | dict.fromkeys(passed, 0)
