"""Every commit pays for a check, so routine changes must not cost a git process each, or a wait."""

import os
import subprocess
import time
from unittest import mock

import pytest
from stores import baseline_at
from surface_cases import PRELUDE

from guard.engine import inspection
from guard.git.facts import lacks_folder


def gits_in_a_clean_check(direct):
    with mock.patch.object(subprocess, "run", wraps=subprocess.run) as run:
        assert direct.findings() == []
    return run.call_count


@pytest.mark.parametrize(("included_key", "gits"), [("user.name", 0), ("push.default", 1)])
def test_branches_under_a_conditional_include(lab, direct, included_key, gits):
    lab.sh(f"git config -f ~/work {included_key} simple; git config --global includeIf.gitdir:/work/.path work")
    lab.sh("git config --global push.default upstream")
    direct.protect()
    with (lab.git_dir / "config").open("a") as config:
        config.writelines(f'[branch "b{n}"]\n\tremote = origin\n\tmerge = refs/heads/next\n' for n in range(50))
    assert gits_in_a_clean_check(direct) == gits


def test_excludes_beside_indexes_of_version_4(lab, direct):
    lab.sh("git config index.version 4; git update-index --index-version 4")
    direct.protect()
    lab.sh('for n in 1 2 3; do git worktree add -q "$TOP/w$n"; mkdir "$TOP/w$n/.idea" "$TOP/w$n/.venv"; done')
    lab.sh('git commit -q --allow-empty -m work; printf ".idea/\\n.venv/\\n" >> .git/info/exclude')
    assert gits_in_a_clean_check(direct) == 0
    lab.sh("echo 1 > new; git add new", lab.top / "w1")
    assert gits_in_a_clean_check(direct) == 1


@pytest.mark.parametrize("form", ["--index-version 2", "--index-version 4", "--split-index"])
@pytest.mark.parametrize("then", [":", "git commit -qm work"])
@pytest.mark.parametrize("above", ["", "deep/"])
def test_no_form_of_index_hides_a_tracked_folder(lab, form, then, above):
    lab.sh(f"mkdir -p {above}.idea; touch {above}.id {above}.idea/x; git add .; git update-index {form}; {then}")
    assert not lacks_folder((lab.git_dir / "index").read_bytes(), ".idea")


def test_many_versions_of_gitmodules(lab, direct):
    direct.protect()
    lab.sh(
        f"""{PRELUDE}
        for n in 1 2 3 4 5 6; do git switch -qc b$n main; echo "# $n" > .gitmodules; commit; done
        git switch -qc with-lib main; submodule; git switch -q main; rm -r lib"""
    )
    assert gits_in_a_clean_check(direct) <= 3


def test_a_low_finding_that_has_stood_for_a_while_is_not_waited_for(lab, direct, monkeypatch):
    lab.sh("git config extensions.worktreeConfig true")
    direct.protect()
    lab.sh('git worktree add -q "$TOP/new"; git -C "$TOP/new" config --worktree pull.rebase true')
    monkeypatch.setattr(inspection, "_SECOND_LOOK_SECONDS", 0.3)
    later = time.time_ns() + 60 * 10**9
    baseline = baseline_at(direct.store, os.fspath(lab.main))
    with mock.patch.object(time, "time_ns", lambda: later), mock.patch.object(time, "sleep") as sleep:
        (finding,) = inspection.inspect_settled(direct.store, baseline).findings
    assert (finding.severity, sleep.called) == ("low", False)
