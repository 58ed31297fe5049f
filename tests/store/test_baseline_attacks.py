"""Whatever is done to the store, a tampered repository is never reported clean."""

import base64
import json
import os
import random
import shutil

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from stores import (
    PLANT_HOOK,
    PLANT_KEY,
    baseline_at,
    baseline_file,
    head_file,
    kept_contents,
    second_repository,
    store_of,
    undo,
)

from guard.core.errors import DamagedStoreError
from guard.core.records.envelope import seal
from guard.engine.inspection import inspect


@pytest.fixture
def baseline(lab):
    lab.protect()
    return baseline_file(lab)


def body_of(document):
    return json.loads(base64.b64decode(json.loads(document.read_text())["payload"]))


def assert_cannot_check(lab, cause):
    done = lab.guard("verify", "--json", status=3)
    assert cause in done.stderr and "guard protect" in done.stderr
    report = json.loads(done.stdout)
    assert report["ok"] is False and cause in report["errors"][0]["cause"]


def forge_payload(baseline):
    envelope, body = json.loads(baseline.read_text()), body_of(baseline)
    body["policy"]["allow"] = [["*", []]]
    baseline.write_text(json.dumps(envelope | {"payload": base64.b64encode(json.dumps(body).encode()).decode()}))


def sign_with_a_strangers_key(baseline):
    baseline.write_bytes(seal("baseline", body_of(baseline), Ed25519PrivateKey.generate())[0])


def strip_signatures(baseline):
    baseline.write_text(json.dumps(json.loads(baseline.read_text()) | {"signatures": []}))


@pytest.mark.parametrize(
    ("attack", "cause"),
    [
        (forge_payload, "does not match its signature"),
        (sign_with_a_strangers_key, "does not trust"),
        (strip_signatures, "truncated or garbled"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "truncated or garbled"),
        (lambda path: os.truncate(path, 0), "truncated or garbled"),
        (lambda path: path.write_text("[" * 100_000), "truncated or garbled"),
        (lambda path: os.truncate(path, 1 << 40), "Larger than the limit"),
        (os.unlink, "is missing"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "Not a regular file"),
        (lambda path: (path.unlink(), path.symlink_to("/dev/zero")), "cannot be read"),
        (lambda path: shutil.copy(path.parent.parent / "settings/settings.json", path), "is not a baseline"),
    ],
    ids=["forged", "stranger", "unsigned", "truncated", "empty", "deep", "huge", "missing", "fifo", "link", "settings"],
)
def test_damaged_baseline_is_exit_3_with_the_cause(lab, baseline, attack, cause):
    lab.sh(PLANT_HOOK)
    attack(baseline)
    assert_cannot_check(lab, cause)


def test_no_command_goes_by_a_forged_baseline_until_protect_signs_afresh(lab, baseline):
    lab.sh(PLANT_HOOK)
    forge_payload(baseline)
    for command in (["verify"], ["verify", "--all"], ["diff"], ["restore"], ["accept", "--yes"]):
        done = lab.guard(*command, status=3)
        assert "does not match its signature" in done.stderr and "clean" not in done.stdout
    assert "does not match its signature" in lab.guard("status").stdout
    lab.guard("protect", "--no-gate", "--yes", cwd=lab.worktree, status=4)
    shown = lab.protect().stdout
    assert "does not match its signature" in shown and "hooks/pre-commit" in shown
    assert lab.findings() == []


def test_the_watchers_key_cannot_sign_a_baseline(lab, baseline):
    baseline.write_bytes(seal("baseline", body_of(baseline), store_of(lab).keys.watcher_key())[0])
    assert_cannot_check(lab, "does not trust")


@pytest.mark.parametrize(
    ("with_head", "cause"),
    [(lambda head: None, "replayed"), (os.unlink, "lost its head"), (lambda h: h.write_text("[" * 60_000), "its head")],
    ids=["head intact", "head deleted", "head garbled"],
)
def test_replayed_baseline_that_once_approved_the_hook(lab, with_head, cause):
    lab.sh(PLANT_HOOK)
    lab.protect()
    baseline = baseline_file(lab)
    old = baseline.read_bytes()
    lab.sh(f"rm $G/hooks/pre-commit; guard accept --yes; {PLANT_HOOK}")
    baseline.write_bytes(old)
    with_head(head_file(lab, baseline))
    assert_cannot_check(lab, cause)


def test_old_copy_of_the_whole_data_folder_is_a_replay(lab, baseline):
    shutil.copytree(lab.data, lab.top / "backup")
    lab.protect(mode="strict")
    shutil.copytree(lab.top / "backup", lab.data, dirs_exist_ok=True)
    assert_cannot_check(lab, "replayed")


def test_another_repositorys_baseline_with_its_head(lab, baseline):
    other = second_repository(lab)
    lab.protect(other)
    theirs = baseline_file(lab, other)
    shutil.copy(theirs, baseline)
    shutil.copy(head_file(lab, theirs), head_file(lab, baseline))
    assert_cannot_check(lab, "belongs to another repository")


def test_deleting_baseline_and_head_is_not_clean(lab, baseline):
    baseline.unlink()
    head_file(lab, baseline).unlink()
    assert_cannot_check(lab, "not protected")


def test_damaged_baseline_of_the_global_config_is_not_clean(lab, baseline):
    (lab.data / "baselines/user.json").unlink()
    assert_cannot_check(lab, "is missing")


def test_swapped_key_with_baselines_to_match(lab, baseline):
    lab.sh(PLANT_HOOK)
    theirs = lab.top / "theirs"
    lab.guard("protect", "--yes", "--no-gate", env={"XDG_DATA_HOME": f"{theirs}/d", "XDG_STATE_HOME": f"{theirs}/s"})
    shutil.rmtree(lab.data)
    shutil.copytree(theirs / "d/dotgit-guard", lab.data)
    shutil.copytree(theirs / "s/dotgit-guard/baselines", lab.state / "baselines", dirs_exist_ok=True)
    assert_cannot_check(lab, "is expected")


def test_key_appended_to_the_keyring_by_a_stranger(lab, baseline):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw().hex()
    line, _ = seal("key", {"approval": public, "watcher": public, "carried": [], "time": ""}, key)
    with (lab.data / "keys/keyring").open("ab") as keyring:
        keyring.write(public.encode() + b" " + line)
    assert_cannot_check(lab, "is expected")


@pytest.mark.parametrize("content", [None, b"", b"zz {}\n"], ids=["missing", "empty", "garbled"])
def test_lost_keyring_is_exit_3_until_protect_makes_new_keys(lab, baseline, content):
    keyring = lab.data / "keys/keyring"
    keyring.unlink() if content is None else keyring.write_bytes(content)
    assert_cannot_check(lab, "The keyring")
    assert "New keys" in lab.protect().stdout
    assert lab.findings() == []


def test_altered_contents_are_never_restored(lab, baseline):
    (kept,) = (path for path, content in kept_contents(lab).items() if b"project checks" in content)
    shutil.copy(lab.top / "plant", kept)
    hook = lab.git_dir / "hooks/commit-msg"
    hook.write_text("#!/bin/sh\n# edited\n")
    assert "does not match its digest" in lab.guard("restore", status=3).stderr
    assert hook.read_text() == "#!/bin/sh\n# edited\n"
    assert_cannot_check(lab, "does not match its digest")


def test_kept_config_altered_to_match_the_tampered_one(lab, baseline):
    (kept,) = (path for path, content in kept_contents(lab).items() if b"repositoryformatversion" in content)
    lab.sh(PLANT_KEY)
    shutil.copy(lab.git_dir / "config", kept)
    assert_cannot_check(lab, "does not match its digest")


def test_altered_contents_of_an_incident_are_not_brought_back(lab, baseline):
    incident = undo(lab, "echo harmless > $G/hooks/pre-push")
    (kept,) = (path for path, content in kept_contents(lab).items() if content == b"harmless\n")
    shutil.copy(lab.top / "plant", kept)
    lab.guard("accept", incident, "--yes", status=3)
    assert not (lab.git_dir / "hooks/pre-push").exists()
    assert lab.findings() == []


def test_one_incidents_snapshot_cannot_stand_for_another(lab, baseline):
    harmless, harmful = undo(lab, "git config pull.rebase true"), undo(lab, PLANT_HOOK)
    shutil.copy(lab.data / f"snapshots/{harmful}.json", lab.data / f"snapshots/{harmless}.json")
    assert "belongs to something else" in lab.guard("accept", harmless, "--yes", status=3).stderr
    assert not (lab.git_dir / "hooks/pre-commit").exists()


def test_flipping_any_byte_of_a_baseline_never_yields_clean(lab, baseline):
    lab.sh(PLANT_HOOK)
    original, store, bits = baseline.read_bytes(), store_of(lab), random.Random(6)
    approved, refused = baseline_at(store, str(lab.main)), 0
    assert inspect(store, approved).findings
    with baseline.open("r+b", buffering=0) as file:
        for offset, byte in enumerate(original):
            os.pwrite(file.fileno(), bytes([byte ^ 1 << bits.randrange(8)]), offset)
            try:
                # The spare bits at the end of base64 leave the signed bytes as they were.
                assert store.baseline(approved.repo.id) == approved
            except DamagedStoreError:
                refused += 1
            os.pwrite(file.fileno(), bytes([byte]), offset)
    assert refused >= len(original) - 4


def test_store_is_private_whatever_the_umask(lab):
    lab.sh(f"umask 000; guard protect --yes --no-gate; {PLANT_KEY}; mkfifo $G/hooks/pipe; guard restore")
    paths = [path for top in (lab.data, lab.state) for path in (top, *top.rglob("*")) if not path.is_fifo()]
    private = [path for path in paths if path.is_dir() or lab.data in path.parents]
    assert len(private) > 20 and [path for path in private if path.stat().st_mode & 0o077] == []
