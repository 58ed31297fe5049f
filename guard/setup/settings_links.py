"""Links in place of the user's agent settings. guard writes through one only once a person has approved it."""

import os

from guard.core.model.snapshot import Root
from guard.engine.proposal import Proposal, propose
from guard.engine.selection import select_ids
from guard.store.store import USER, Store


def unapproved_links(store: Store) -> dict[str, str]:
    """Return where each such link leads, by the path that its agent reads."""
    links = {}
    for baseline in select_ids(store, [USER]).baselines:
        approved = baseline.snapshot
        for path in (root.path for root in approved.roots if root.role == "agent-settings"):
            target = os.path.realpath(path)
            is_in_use = path in approved.entries or os.path.lexists(path)
            if is_in_use and target != path and Root(target, "agent-target") not in approved.roots:
                links[path] = target
    return links


def propose_links(store: Store, links: dict[str, str]) -> Proposal:
    """Propose these links, and nothing of what the files behind them hold."""
    (baseline,) = select_ids(store, [USER]).require_sound()
    proposal = propose(store, baseline, lambda finding: False)
    snapshot = proposal.candidate.snapshot
    roots = dict.fromkeys((*snapshot.roots, *(Root(target, "agent-target") for target in links.values())))
    return proposal._replace(candidate=proposal.candidate._replace(snapshot=snapshot._replace(roots=tuple(roots))))
