"""Fuzzes the readers of envelopes, the keyring and journal entries. Needs `pip install atheris`.

Arguments go to libFuzzer: `python tests/bench/fuzz_store.py -max_total_time=600`.
A fuzzer cannot guess a signature, so most inputs are signed first, as a process with the key could.
"""

import base64
import contextlib
import json
import random
import sys
import tempfile
from pathlib import Path

import atheris
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

with atheris.instrument_imports(include=["guard"]):
    from guard.core.errors import DamagedStoreError
    from guard.core.records import envelope
    from guard.core.records.journal_text import summary
    from guard.store import chain
    from guard.store.folders import Folders
    from guard.store.keys import Keys

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC = KEY.public_key().public_bytes_raw()
SIGNER = envelope.fingerprint(PUBLIC)
TRUSTED = {SIGNER: PUBLIC}
SEALED, DIGEST = envelope.seal("key", {"approval": PUBLIC.hex(), "watcher": "00", "carried": ["a"], "time": ""}, KEY)
ENTRY = {"id": "a", "time": "2026-01-01T00:00:00Z", "repo": None, "sequence": 3, "previous": "b", "signer": SIGNER}
FINDING = {"path": "config", "key": "a.b", "change": "added", "severity": "low"}
CHANGE = {"action": "held", "severity": "low", "findings": [FINDING], "finding_count": 1, "writer": {"argv": ["a"]}}


def signed(payload):
    signature = {"keyid": SIGNER, "sig": base64.b64encode(KEY.sign(envelope._signed_bytes("key", payload))).decode()}
    fields = {"payload": base64.b64encode(payload).decode(), "signatures": [signature]}
    return json.dumps(json.loads(SEALED) | fields).encode()


def raw_envelope(data):
    with contextlib.suppress(envelope.BadEnvelopeError):
        assert envelope.unseal("key", data, TRUSTED).digest == DIGEST, "a forgery was accepted"


def raw_keyring(data):
    (SCRATCH / "keys/keyring").write_bytes(data)
    with contextlib.suppress(DamagedStoreError):
        keyring = Keys(Folders(str(SCRATCH), str(SCRATCH))).keyring()
        assert keyring.current.approval == PUBLIC and keyring.watcher_keys and keyring.descends_from(SIGNER)


def signed_keyring(data):
    raw_keyring(PUBLIC.hex().encode() + b" " + signed(data))


def signed_entry(data):
    with contextlib.suppress(chain.BrokenChainError):
        chain.verify_chain([chain.Row(3, b"a", data, chain.sign(data, KEY))], TRUSTED, (2, "b"))
    if entry := chain.parse_entry(data):
        assert (summary(entry) or "").isprintable()


SEEDS = [
    (raw_envelope, SEALED),
    (raw_keyring, PUBLIC.hex().encode() + b" " + SEALED),
    (signed_keyring, base64.b64decode(json.loads(SEALED)["payload"])),
    (signed_entry, json.dumps(ENTRY | {"kind": "prune", "through": [1, "a"], "gaps": [[[1, "a"], [2, "b"]]]}).encode()),
    (signed_entry, json.dumps(ENTRY | {"kind": "change"} | CHANGE).encode()),
]


def try_input(data):
    if data:
        SEEDS[data[0] % len(SEEDS)][0](data[1:])


def with_one_value_swapped(value, chance):
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    if not keys or chance.random() < 0.2:
        return chance.choice([None, True, -1, 1e308, "", "\x1b", [], {}, [value], {"a": value}])
    key = chance.choice(keys)
    value[key] = with_one_value_swapped(value[key], chance)
    return value


def mutate(data, max_size, seed):
    """Changing bytes alone seldom leaves valid JSON of another shape."""
    with contextlib.suppress(ValueError, RecursionError):
        if seed % 2:
            swapped = with_one_value_swapped(json.loads(data[1:]), random.Random(seed))
            return (data[:1] + json.dumps(swapped).encode())[:max_size]
    return atheris.Mutate(data, max_size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fuzz-") as top:
        SCRATCH = Path(top)
        for name in ("keys", "corpus"):
            (SCRATCH / name).mkdir()
        for number, (_, seed) in enumerate(SEEDS):
            (SCRATCH / f"corpus/{number}").write_bytes(bytes([number]) + seed)
        options = ["-max_total_time=60", f"-artifact_prefix={top}/", *sys.argv[1:], f"{top}/corpus"]
        atheris.Setup([sys.argv[0], *options], try_input, custom_mutator=mutate)
        atheris.Fuzz()
