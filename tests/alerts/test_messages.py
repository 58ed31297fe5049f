"""Whatever a writer chooses stays text, within each service's limits."""

import json
import re
from pathlib import Path

import pytest
from chat_services import CHAT_TYPES, READERS
from hypothesis import given
from hypothesis import strategies as st

from guard.alerts import senders
from guard.alerts.chat import FORMATS, plain_text
from guard.alerts.message import Sender, compose, merge
from guard.alerts.outbox import Alert

ORIGIN = Sender("laptop.example.com", "f" * 32)
TRICKS = [
    "<!channel>", "<!here|here>", "<@U024BE7LH>", "<@&1>", "<#C1>", "@everyone", "x@here", "@all", "@bob", "_@bob",
    "<https://evil.example|click>", "[click](https://evil.example)", "![x](//evil.example)", "www.evil.example",
    "<at>bob</at>", "```", "`", "\n```\n# big", "\nAction: forged", "\r\nAction: forged", "\u2028Action: forged",
    "\x85", "\u202e", "\u200b", "\x1b[31m", "\0", "\udcff", "\ud800", "**b**", "||s||", "\\", "&lt;", ":smile:",
    "{{DATE(2020-01-01T00:00:00Z)}}", "{severity}", " " * 200, "😀" * 400, "é" * 900, "x" * 5000, '"' * 400,
]  # fmt: skip
hostile = st.lists(st.sampled_from(TRICKS) | st.text(max_size=5), min_size=1, max_size=6).map("".join)


def incident(text="x", **fields):
    finding = {"path": f"hooks/{text}", "key": None, "change": "added", "severity": "critical", "reason": text}
    writer = {"origin": "agent", "confidence": "reported", "pid": 7, "argv": [text], "worktree": text, "agent": text}
    return {
        "id": "3fa9c01b7e",
        "time": "2026-01-02T03:04:05.678Z",
        "repo": f"/src/{text}",
        "kind": "change",
        "action": "alerted",
        "severity": "critical",
        "findings": [{**finding, "reason": f"{n}{text}"} for n in range(4)],
        "finding_count": 4,
        "writer": {**writer, "note": text},
        "diff": [f"+ {text}"] * 12,
        "sequence": 12,
        "digest": "d" * 64,
        **fields,
    }


def read(kind, entry):
    payload = json.loads(json.dumps(FORMATS[kind](compose(entry, ORIGIN))))
    return READERS[kind](payload, {"wait": ["true"]})


def assert_inert(text):
    assert all(line.isprintable() for line in text.split("\n"))
    assert not re.search(r"<|`|://|\]\(|www\.|(?<!\w)@\w|@(everyone|here|all)| {4}", text)
    assert not re.search("(?m)^Action: forged", text)


@pytest.mark.parametrize("kind", CHAT_TYPES)
@pytest.mark.quick
def test_every_trick_stays_text_and_the_essentials_survive(kind):
    for trick in TRICKS:
        text = read(kind, incident(trick))
        assert_inert(text)
        for essential in ("Who: (reported)", "Action: Left it", "guard accept 3fa9c01b7e", ORIGIN.key, "12:dddd"):
            assert essential in text


@pytest.mark.parametrize("kind", CHAT_TYPES)
@given(text=hostile)
def test_every_field_of_an_altered_row_stays_text(kind, text):
    fields = dict.fromkeys(("id", "detail", "fix", "command", "incident", "error"), text)
    for entry in (incident(text, **fields), incident(text, **fields, kind=text), incident(text, action=text)):
        assert_inert(read(kind, entry))
    assert_inert(read(kind, merge([Alert.of(incident(f"{n}{text}", id=text)) for n in range(12)])))


@given(text=hostile)
def test_plain_text_is_inert_and_fits(text):
    body = plain_text(compose(incident(text), ORIGIN), 1000)
    assert_inert(body)
    assert len(body) <= 1000


@pytest.mark.parametrize("fields", [{"kind": "summary"}, {"kind": "summary", "count": 2, "groups": [1]}])
def test_row_that_poses_as_a_summary_is_called_garbled(fields):
    assert "found a garbled entry" in read("slack", incident(**fields))


def test_secrets_put_into_a_row_are_redacted():
    secret = "ghp_" + "A1" * 18
    entry = incident(f"curl https://me:Hunter2pw@example.com {secret}")
    entry["writer"]["argv"] = ["deploy", "--password", "Hunter2pw"]
    text = read("mattermost", entry)
    assert "Ran: deploy --password ***" in text
    assert "Hunter2pw" not in text and secret not in text


def test_ordinary_text_is_left_as_it_is():
    assert "+ user.email = me@example.com" in read("discord", incident(diff=["+ user.email = me@example.com"]))


def test_unknown_kind_is_shown_by_its_detail_and_fix():
    entry = {"id": "1", "time": "2026-01-02T03:04:05Z", "repo": None, "kind": "novel", "detail": "It rained."}
    lines = read("teams", {**entry, "fix": "Run: guard doctor"}).split("\n")
    assert lines[:4] == [
        "guard has a notice (novel) on laptop",
        "Where: laptop.example.com",
        "What: It rained.",
        "Next: Run: guard doctor",
    ]


def test_failed_revert_is_not_called_a_revert():
    assert "Action: Could not revert it: Permission denied" in read("slack", incident(error="Permission denied"))


@pytest.mark.parametrize(
    ("repo", "path"), [("/src/my app", " '/src/my app'"), ("/src/$(x)", ""), ("/" + "a" * 200, "")]
)
def test_suggested_command_is_safe_to_paste(repo, path):
    assert compose(incident(repo=repo), ORIGIN).commands[1] == ("Undo it", "guard restore 3fa9c01b7e")
    assert compose(incident(repo=repo, kind="store"), ORIGIN).commands == [("See", f"guard log{path} -n 10")]


def test_summary_counts_everything_and_puts_the_odd_ones_first():
    approval = {"id": "a", "time": "2026-01-02T03:04:05Z", "repo": None, "kind": "approval", "command": "pause"}
    entries = [*(incident("same", id=f"s{n}") for n in range(900)), approval, incident("odd", id="b")]
    entries += [incident(f"low{n}", id=f"l{n}", severity="low") for n in range(98)]
    message = compose(merge(list(map(Alert.of, entries))), ORIGIN)
    assert message.title == "guard has 1,000 alerts on laptop"
    assert [label for label, _ in message.facts[1:4]] == ["1 time", "1 time", "900 times"]
    assert message.facts[1][1] == "a: approved: guard pause" and "hooks/odd" in message.facts[2][1]
    assert message.facts[-1] == ("And", "91 other alerts")


def test_desktop_body_holds_no_markup_and_no_escape_that_the_notifier_would_expand(monkeypatch):
    monkeypatch.setattr(senders.sys, "platform", "linux")
    body = senders.notifier_command(compose(incident("<b>&\\074a\n"), ORIGIN))[-1]
    assert "hooks/\u2039b&gt;&amp;\\\\074a\\\\n added" in body


@pytest.mark.parametrize("origin", ["unknown", "agent", "worktree", "owner"])
def test_held_change_is_called_the_owners_only_if_it_is(origin):
    text = read("slack", incident(action="held", writer={"origin": origin, "confidence": "reported"}))
    assert ("owner" in text, "during a pause" in text) == (origin == "owner", origin != "owner")


def test_restore_is_not_told_as_guards_own_decision_or_one_command_as_the_cause_of_all():
    findings = [{"path": "config", "key": key, "change": "added", "severity": "high"} for key in ("a.b", "c.d")]
    text = read("slack", incident(action="reverted", by="restore", findings=findings))
    assert "guard was asked to undo" in text and "Someone ran guard restore" in text
    assert "Ran, perhaps among others: x" in text


def test_every_documented_kind_has_a_title_of_its_own():
    table = (Path(__file__).parents[2] / "docs/commands.md").read_text().partition("| `kind` |")[2]
    kinds = re.findall(r"`(\w+)`", "".join(re.findall(r"(?m)^\|[^|]*", table)))
    titles = {compose({"id": "1", "time": "2026-01-02T03:04:05Z", "kind": kind}, ORIGIN).title for kind in kinds}
    assert len(titles) == len(kinds) > 10
    assert not [title for title in titles if "has a notice" in title]
