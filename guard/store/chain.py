"""How journal entries are signed and linked, and how a chain with pruned stretches is verified."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from guard.core.model.snapshot import digest_of
from guard.core.records.journal_entry import JournalEntry
from guard.core.records.journal_shape import parse_entry

_SIGNED_PREFIX = b"dotgit-guard journal entry\n"

# An entry's sequence number and digest.
Link = tuple[int, str]
START: Link = (0, "")


class BrokenChainError(Exception):
    """The arguments are an entry's number, and words that complete the sentence "The entry ..."."""


class Row(NamedTuple):
    """An entry as the database holds it, not verified."""

    sequence: int
    id: bytes
    body: bytes
    signature: bytes

    @property
    def link(self) -> Link:
        return self.sequence, digest_of(self.body)


def sign(body: bytes, key: Ed25519PrivateKey) -> bytes:
    return key.sign(_SIGNED_PREFIX + body)


def authentic_entry(row: Row, public_keys: Mapping[str, bytes]) -> JournalEntry | None:
    entry = parse_entry(row.body)
    if entry is None:
        return None
    try:
        public_key = Ed25519PublicKey.from_public_bytes(public_keys[entry["signer"]])
        public_key.verify(row.signature, _SIGNED_PREFIX + row.body)
    except (ValueError, LookupError, TypeError, InvalidSignature):
        return None
    return entry


def follows(entry: JournalEntry) -> Link:
    return entry["sequence"] - 1, str(entry.get("previous") or "")


def verify_chain(rows: Iterable[Row], public_keys: Mapping[str, bytes], head: Link | None) -> tuple[int, str]:
    """Returns the number of entries and the last digest. Only a later `prune` entry explains a gap."""
    count, last = 0, START
    gaps: list[tuple[Link, Link]] = []
    bridges: dict[Link, Link] = {}
    pruned_through: Link = START
    for row in rows:
        entry = authentic_entry(row, public_keys)
        if entry is None:
            raise BrokenChainError(row.sequence, "was altered, or signed by an unknown key")
        if (entry["sequence"], entry["id"].encode()) != (row.sequence, row.id):
            raise BrokenChainError(row.sequence, f"was written as entry {entry['sequence']}, so entries were reordered")
        if follows(entry) != last:
            gaps.append((last, follows(entry)))
        last, count = row.link, count + 1
        if head and last[0] == head[0] and last != head:
            raise BrokenChainError(row.sequence, "is not the entry that the head records")
        if entry["kind"] == "prune":
            pruned_through = tuple(entry["through"]) if entry.get("through") else pruned_through
            bridges |= {tuple(before): tuple(end) for before, end in entry.get("gaps", ())}

    for before, end in gaps:
        reached = pruned_through if before == START else before
        while reached != end and reached in bridges:
            reached = bridges.pop(reached)
        if reached != end:
            place = "is the first, so earlier" if before == START else "does not follow the entry before it, so"
            raise BrokenChainError(end[0] + 1, f"{place} entries were removed")
    if head is None and count:
        raise BrokenChainError(last[0], "may not be the latest, since the journal's head is missing")
    if head and last[0] < head[0]:
        raise BrokenChainError(head[0], "is missing, so the latest entries were removed")
    return count, last[1]
