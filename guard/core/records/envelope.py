"""DSSE envelopes, signed with Ed25519. The type is signed too, so one kind cannot pass for another."""

import json
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from guard.core.model.snapshot import digest_of

FORMAT_VERSION = 1


class BadEnvelopeError(Exception):
    """The message completes the sentence "The file ..."."""


class Opened(NamedTuple):
    """A document whose signature has been verified."""

    body: dict[str, Any]
    digest: str
    signer: str


def fingerprint(public_key: bytes) -> str:
    return digest_of(public_key)[:32]


def _payload_type(kind: str) -> str:
    return f"application/vnd.dotgit-guard.{kind}+json"


def _signed_bytes(kind: str, payload: bytes) -> bytes:
    payload_type = _payload_type(kind).encode()
    return b"DSSEv1 %d %b %d %b" % (len(payload_type), payload_type, len(payload), payload)


def _base64(data: bytes) -> str:
    return b2a_base64(data, newline=False).decode()


def seal(kind: str, body: Mapping[str, Any], key: Ed25519PrivateKey) -> tuple[bytes, str]:
    """The envelope, and the digest of its payload."""
    payload = json.dumps({"format": FORMAT_VERSION, **body}, sort_keys=True, separators=(",", ":")).encode()
    signature = {
        "keyid": fingerprint(key.public_key().public_bytes_raw()),
        "sig": _base64(key.sign(_signed_bytes(kind, payload))),
    }
    envelope = {"payloadType": _payload_type(kind), "payload": _base64(payload), "signatures": [signature]}
    return json.dumps(envelope).encode() + b"\n", digest_of(payload)


def unseal(kind: str, data: bytes, public_keys: Mapping[str, bytes]) -> Opened:
    """The body, if one of these keys signed it as this kind of document."""
    try:
        envelope = json.loads(data)
        payload = a2b_base64(envelope["payload"], strict_mode=True)
        signer = str(envelope["signatures"][0]["keyid"])
        signature = a2b_base64(envelope["signatures"][0]["sig"], strict_mode=True)
        payload_type = envelope["payloadType"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadEnvelopeError("is truncated or garbled") from None
    if payload_type != _payload_type(kind):
        raise BadEnvelopeError(f"is not a {kind} document")
    if signer not in public_keys:
        raise BadEnvelopeError("was signed by a key that this store does not trust")
    try:
        Ed25519PublicKey.from_public_bytes(public_keys[signer]).verify(signature, _signed_bytes(kind, payload))
    except InvalidSignature:
        raise BadEnvelopeError("does not match its signature") from None
    # A keyring's first line signs itself, so a good signature does not make a payload well formed.
    try:
        body = json.loads(payload)
        if body["format"] > FORMAT_VERSION:
            raise BadEnvelopeError(f"has format {body['format']}, which needs a newer guard")
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadEnvelopeError("holds something that guard did not write") from None
    return Opened(body, digest_of(payload), signer)
