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


# By name: the command that adds a member to a list, and the one that prints the list.
LISTS = {
    "excludes": ("echo {} >> $G/info/exclude", "cat $G/info/exclude"),
    "attributes": ("echo '{} -diff' >> $G/info/attributes", "cat $G/info/attributes"),
    "values": ("git config --add url.https://example.com/.insteadOf {}", "git config --get-regexp insteadof"),
    "global values": ("git config --global --add safe.directory '/{}/*'", "git config --get-all safe.directory"),
    "servers": (
        "mkdir -p ~/.codex; printf '[mcp_servers.{}]\\ncommand = \"serve\"\\n' >> ~/.codex/config.toml",
        "cat ~/.codex/config.toml",
    ),
}


@pytest.mark.parametrize(("add", "show"), LISTS.values(), ids=LISTS)
def test_a_list_keeps_what_was_approved_since(lab, add, show):
    lab.protect()
    first, second = undo(lab, add.format("first")), undo(lab, add.format("second"))
    lab.sh(add.format("precious") + "; guard accept --yes")
    lab.guard("accept", first, second, "--yes")
    listed = lab.sh(show).stdout
    assert [listed.count(member) for member in ("first", "second", "precious")] == [1, 1, 1]
    assert lab.findings() == [] and len(lab.incidents()) == 2


def test_patterns_come_back_in_their_order_and_without_those_removed_since(lab):
    exclude = lab.git_dir / "info/exclude"
    exclude.write_text("dropped\nremoved-since\n!keep.log\n")
    lab.protect()
    incident = undo(lab, "printf 'removed-since\\n*.log\\n!keep.log\\n' > $G/info/exclude")
    exclude.write_text("dropped\n!keep.log\nprecious")
    lab.guard("accept", "--yes")
    lab.guard("accept", incident, "--yes")
    assert exclude.read_text() == "*.log\n!keep.log\nprecious\n" and lab.findings() == []


def test_an_incident_comes_back_although_a_rule_allows_it_by_now(lab):
    lab.protect()
    first, second = (undo(lab, f"echo {line} >> $G/info/exclude") for line in ("first", "second"))
    lab.guard("accept", first, "--yes", "--always", "info/exclude")
    lab.guard("accept", second, "--yes")
    assert (lab.git_dir / "info/exclude").read_text().endswith("first\nsecond\n")
