"""Well-signed nonsense, of the kinds that tests/bench/fuzz_store.py makes."""

import base64
import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from stores import store_of

from guard.core.errors import DamagedStoreError
from guard.core.records import envelope
from guard.store.folders import Folders
from guard.store.heartbeat import read_heartbeat
from guard.store.keys import Keys


@pytest.mark.parametrize(
    "payload",
    [b"[" * 100_000, b"\xff", b"[]", b"{}", b'{"format": "1"}', b'{"format": 1}', b'{"format": 1, "approval": 5}'],
    ids=lambda payload: ascii(payload[:30]),
)
def test_keyring_that_signs_its_own_nonsense(tmp_path, payload):
    key = Ed25519PrivateKey.generate()
    sealed = json.loads(envelope.seal("key", {}, key)[0]) | {"payload": base64.b64encode(payload).decode()}
    sealed["signatures"][0]["sig"] = base64.b64encode(key.sign(envelope._signed_bytes("key", payload))).decode()
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/keyring").write_text(f"{key.public_key().public_bytes_raw().hex()} {json.dumps(sealed)}\n")
    with pytest.raises(DamagedStoreError, match="The keyring"):
        Keys(Folders(str(tmp_path), str(tmp_path))).keyring()


def test_document_of_a_later_format_asks_for_a_newer_guard():
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    with pytest.raises(envelope.BadEnvelopeError, match="newer guard"):
        envelope.unseal("key", envelope.seal("key", {"format": 2}, key)[0], {envelope.fingerprint(public): public})


@pytest.mark.parametrize("fields", [{"through": 1e308}, {"gaps": None}, {"gaps": [[[[], ""], [1, ""]]]}], ids=str)
def test_prune_entry_of_another_shape(lab, fields):
    lab.protect()
    journal = store_of(lab).journal
    journal.append("prune", **fields)
    with pytest.raises(DamagedStoreError, match="Entry 3"):
        journal.check()


@pytest.mark.parametrize("change", [{"time": "soon"}, {"polled": []}, {"troubles": [1]}, {"pid": 1e999}], ids=str)
def test_heartbeat_of_another_shape_counts_as_none(tmp_path, change):
    beat, folders = {"pid": 1, "time": 1, "stopped": False, "polled": {}, "troubles": []}, Folders("", str(tmp_path))
    (tmp_path / "watcher.json").write_text(json.dumps(beat))
    assert read_heartbeat(folders)
    (tmp_path / "watcher.json").write_text(json.dumps(beat | change))
    assert read_heartbeat(folders) is None
