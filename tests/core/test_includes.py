"""The walk of includes, over files that are only a dictionary."""

import pytest

from guard.git.includes import IncludeCycleError, with_conditions, with_includes

FILES = {
    "/home/plain": (("a.plain", "1"),),
    "/home/work/config": (("a.work", "2"), ("include.path", "inner")),
    "/home/work/inner": (("a.inner", "3"),),
    "/home/cycle": (("include.path", "cycle"),) * 50,
}
TOP = (("include.path", "plain"), ("includeif.gitdir:/w/.path", "work/config"), ("a.last", "4"))


def settings(expanded):
    return [(key, conditions) for key, _, conditions in with_conditions(expanded) if key.startswith("a.")]


def test_included_keys_stand_in_place_behind_their_conditions():
    condition = ["includeif.gitdir:/w/.path"]
    expanded = with_includes(TOP, "/home/top", FILES.__getitem__)
    assert settings(expanded) == [("a.plain", []), ("a.work", condition), ("a.inner", condition), ("a.last", [])]
    unconditional = with_includes(TOP, "/home/top", FILES.__getitem__, conditional=False)
    assert settings(unconditional) == [("a.plain", []), ("a.last", [])]


def test_a_cycle_ends_at_the_limit_and_hides_no_later_key():
    top = (("include.path", "cycle"), ("a.last", "4"))
    expanded = with_includes(top, "/home/top", FILES.__getitem__)
    assert len(expanded) == 2 + 10 * 50 and settings(expanded) == [("a.last", [])]
    with pytest.raises(IncludeCycleError):
        with_includes(top, "/home/top", FILES.__getitem__, whole=True)
