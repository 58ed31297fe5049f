"""What a checkout's recent history holds at a path that its index no longer has."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from guard.git.probe import probe_of
from guard.git.view import View, view_of

_MOST_COMMITS = 2000
_MOST_VERSIONS = 20


class PastFile(NamedTuple):
    """The committed versions of one file."""

    texts: list[bytes]  # newest first
    held_until: float  # when HEAD last left a commit that has the file: 0 for never, infinite while it stands on one


def past_file(common_dir: str, admin_dir: str, name: str, most_bytes: int) -> PastFile:
    """Search HEAD's latest ancestors, and the commits that a reset or an amendment took away."""
    with probe_of(common_dir, admin_dir=admin_dir) as probe:
        moves = list(pairwise(probe.updates("HEAD", most=_MOST_COMMITS)))
    left_at = {before.commit: float(move.time) for move, before in reversed(moves)}
    # A switch of branches takes the file along, so a branch that was only looked at vouches for nothing.
    undone = [before.commit for move, before in moves if not move.reason.startswith("checkout:")]
    with view_of(common_dir, admin_dir=admin_dir) as view:
        listing = view.run("rev-list", f"--max-count={_MOST_COMMITS}", "--ignore-missing", "HEAD", "--").stdout
        ancestors = listing.decode().split()
        left_at |= dict.fromkeys(ancestors[:1], float("inf"))
        blobs = _blobs_at(view, name, {*ancestors, *left_at}, most_bytes)
        versions = list(dict.fromkeys(blobs[commit] for commit in (*undone, *ancestors) if commit in blobs))
        texts = [view.run("cat-file", "blob", blob).stdout for blob in versions[:_MOST_VERSIONS]]
    return PastFile(texts, max((time for commit, time in left_at.items() if commit in blobs), default=0))


def _blobs_at(view: View, name: str, commits: Iterable[str], most_bytes: int) -> dict[str, str]:
    """Return the file's blob in each commit that has it."""
    asked = "".join(f"{commit}:{name} {commit}\n" for commit in commits).encode()
    listing = view.run("cat-file", "--batch-check=%(objecttype) %(objectsize) %(objectname) %(rest)", stdin=asked)
    rows = (line.split() for line in listing.stdout.decode().splitlines() if line.startswith("blob "))
    return {commit: blob for _, size, blob, commit in rows if int(size) <= most_bytes}
