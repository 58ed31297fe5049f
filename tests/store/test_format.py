"""A store that format version 1 wrote must always open. tests/fixtures/make_store.py made this one."""

import json
import subprocess
import time
from pathlib import Path

import pytest
from stores import PLANT_KEY, store_of

from guard.core.records.settings import Settings
from guard.store.open_findings import load_open_findings, load_seen
from guard.store.pruning import prune


@pytest.fixture
def facts(lab):
    subprocess.run(
        ["tar", "-xzf", Path(__file__).parents[1] / "fixtures/store-format-1.tar.gz"], cwd=lab.home, check=True
    )
    return json.loads((lab.home / "facts.json").read_text())


@pytest.mark.quick
def test_every_part_opens(lab, facts):
    store = store_of(lab)
    keyring = store.keys.keyring()
    assert keyring.current.fingerprint == facts["fingerprint"]
    assert keyring.descends_from(keyring.generations[0].fingerprint) and len(keyring.generations) == 2
    assert store.settings().keep_days == 45

    (baseline,) = store.repo_baselines()
    assert len(store.baselines.names()) == 3 and store.baseline("user").repo.is_user
    assert (baseline.repo.path, baseline.policy.mode) == (facts["repo"], "strict")
    assert [rule.glob for rule in baseline.policy.allow] == ["pull.*"]
    assert b"project checks" in store.contents.read(baseline.snapshot.entries["hooks/commit-msg"].digest)
    assert not store.contents.mend(baseline)
    assert b'[branch "task"]' in store.contents.read(load_seen(store, baseline).entries["config"].digest)
    assert len(load_open_findings(store, baseline.repo)) == 1

    assert list(store.journal.check()) == facts["journal"]
    assert store.journal.reviewed() == {facts["key"]}
    assert {entry["kind"] for entry in lab.journal()} == {"approval", "change", "prune", "watcher"}
    assert "+ echo kept hook" in lab.guard("diff", facts["hook"]).stdout
    assert "+ core.pager = kept-key" in lab.guard("diff", facts["key"]).stdout


def test_it_can_still_be_written_to(lab, facts):
    lab.protect()
    lab.sh(f"{PLANT_KEY}; guard restore; guard key rotate --yes; guard verify")
    assert prune(store_of(lab), Settings(), time.time() + 100 * 86_400).entries
    lab.guard("log", "--check")
    assert "kept hook" in lab.guard("diff", facts["hook"]).stdout
