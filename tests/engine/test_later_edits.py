"""`guard accept ID` shows what it would write over, and keeps that as an incident of its own."""

import pytest
from stores import undo
from surface_cases import PRELUDE

# By name: the incident, a later edit, and a shell test that holds while that edit is in place.
CASES = {
    "file": ("hook $G/hooks/post-merge first", "hook $G/hooks/post-merge precious", "grep -r precious $G/hooks"),
    "key": ("git config core.pager first", "git config core.pager precious", "git config core.pager | grep precious"),
    "removal": ("rm $G/hooks/commit-msg", "echo '# precious' >> $G/hooks/commit-msg", "grep -r precious $G/hooks"),
    "excludes": ("echo first >> $G/info/exclude", "echo precious >> $G/info/exclude", "grep precious $G/info/exclude"),
    "link in place of a folder": (
        'mv $G/hooks "$TOP/mine"; ln -s "$TOP/mine" $G/hooks',
        "hook $G/hooks/post-merge precious",
        "grep precious $G/hooks/post-merge",
    ),
    "link in place of a config": (
        'mv $G/config "$TOP/mine"; ln -s "$TOP/mine" $G/config',
        "git config core.pager precious",
        "git config core.pager",
    ),
}


@pytest.mark.parametrize(("first", "later", "is_in_place"), CASES.values(), ids=CASES)
def test_a_later_edit_is_shown_and_kept(lab, first, later, is_in_place):
    lab.protect()
    incident = undo(lab, PRELUDE + first)
    lab.sh(PRELUDE + later)
    said = lab.guard("accept", incident, "--yes").stdout
    assert not lab.holds(is_in_place)
    assert "precious" in said.partition("later edits would be replaced")[2]
    _, kept = lab.incidents()
    assert f"guard diff {kept['id']}" in said and "precious" in lab.guard("diff", kept["id"]).stdout


@pytest.mark.quick
def test_what_was_replaced_comes_back_in_its_turn_and_other_edits_stay(lab):
    lab.protect()
    incident = undo(lab, "git config core.pager first")
    lab.sh("git config core.pager second; git config core.editor unrelated")
    lab.guard("accept", incident, "--yes")
    assert lab.sh("git config core.pager; git config core.editor").stdout == "first\nunrelated\n"
    lab.guard("accept", lab.incidents()[1]["id"], "--yes")
    assert lab.sh("git config core.pager").stdout == "second\n"
    assert [finding["key"] for finding in lab.findings()] == ["core.editor"]


def test_a_no_leaves_the_later_edit_alone(lab):
    lab.protect()
    incident = undo(lab, "git config core.pager first")
    lab.sh("git config core.pager second")
    assert "second" in lab.at_terminal(f"guard accept {incident}", ("y/N", "n"))[1]
    assert lab.sh("git config core.pager").stdout == "second\n" and len(lab.incidents()) == 1
