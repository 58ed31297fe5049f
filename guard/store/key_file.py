"""A private key on disk, plain or under a passphrase.

PKCS #8 as `cryptography` writes it stretches a passphrase with only 2,048 rounds of PBKDF2, which a
process that can read the file would soon guess through. So the key is sealed with scrypt instead.
"""

import hashlib
import json
import os
import unicodedata

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import RefusedError

# Each salt is used once, so the derived key is too, and a fixed nonce is safe.
_NONCE = bytes(12)


def _apply_cipher(data: bytes, passphrase: str, salt: bytes, *, encrypt: bool) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

    secret = unicodedata.normalize("NFKC", passphrase).encode(errors="surrogateescape")
    cipher = ChaCha20Poly1305(hashlib.scrypt(secret, salt=salt, n=1 << 17, r=8, p=1, maxmem=1 << 28, dklen=32))
    return (cipher.encrypt if encrypt else cipher.decrypt)(_NONCE, data, None)


def encode_key(key: Ed25519PrivateKey, passphrase: str) -> bytes:
    seed = key.private_bytes_raw()
    if not passphrase:
        return json.dumps({"seed": seed.hex()}).encode()
    salt = os.urandom(16)
    return json.dumps({"salt": salt.hex(), "seed": _apply_cipher(seed, passphrase, salt, encrypt=True).hex()}).encode()


def decode_key(data: bytes, passphrase: str) -> Ed25519PrivateKey:
    fields = json.loads(data)
    seed = bytes.fromhex(fields["seed"])
    if "salt" in fields:
        try:
            seed = _apply_cipher(seed, passphrase, bytes.fromhex(fields["salt"]), encrypt=False)
        except InvalidTag:
            raise RefusedError("Wrong passphrase.", "If it is lost, run: guard key rotate --lost") from None
    return Ed25519PrivateKey.from_private_bytes(seed)
