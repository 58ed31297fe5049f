"""How config.toml is read, and when it is in force."""

import re
from pathlib import Path

import pytest
from lab import SETTINGS

from guard.core.errors import UsageError
from guard.core.records.settings import KEY_OF_FIELD, Destination, Settings, parse_settings

EVERYTHING = """\
unattended_approval = true
[agents]
processes = ["one", "two"]
[watcher]
leases = false
[store]
keep_days = 7
keep_megabytes = 0.5
[run]
allow_write = ["~/.cache"]
[[alerts]]
type = "webhook"
name = "team"
url = "https://example.com/Hook"
secret_env = "SECRET"
min_severity = "high"
repos = ["~/src"]
timeout = 3
[[alerts]]
type = "desktop"
enabled = false
"""
WEBHOOK = Destination(
    "webhook", "team", "https://example.com/Hook", secret_env="SECRET", timeout=3, min_severity="high", repos=("~/src",)
)
EXPECTED = Settings(
    unattended_approval=True,
    agent_processes=("one", "two"),
    leases=False,
    keep_days=7,
    keep_megabytes=0.5,
    allow_write=("~/.cache",),
    alerts=(WEBHOOK, Destination("desktop", enabled=False)),
)
SLACK = '[[alerts]]\ntype = "slack"\n'
MANUAL = Path(__file__).parents[2] / "docs"


def parse(text):
    return parse_settings(text if isinstance(text, bytes) else text.encode(), "config.toml")


@pytest.mark.parametrize(
    "text",
    [
        EVERYTHING,
        "\ufeff" + EVERYTHING.replace("\n", "\r\n"),
        EVERYTHING.replace("\n", " \t\n\n  ").replace(" = ", "="),
        EVERYTHING.replace('"', "'").rstrip(),
        re.sub(r"(?m)^[\w\[\]]+", lambda key: key[0].upper().replace("_", "-"), EVERYTHING),
        EVERYTHING.replace('"webhook"', '" WebHook "').replace('"high"', '"HIGH"').replace('"one"', '" one "'),
        EVERYTHING.replace('"SECRET"', '"${SECRET}"'),
    ],
)
@pytest.mark.quick
def test_file_as_people_save_and_type_it_means_the_same(text):
    assert parse(text) == EXPECTED


def test_empty_file_gives_the_defaults():
    assert parse("# nothing\n") == Settings()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (EVERYTHING.encode("utf-16"), "save it as UTF-8"),
        ("unattended_approval = yes", "line 1"),
        ("# one\nunattended_approval =\xa0true", "line 2 has a no-break or invisible space"),
        (EVERYTHING.replace("\n", "\r"), "carriage return"),
        ("# mine\rstore.keep_days = 1\r", "line 1 has a carriage return"),
        ("[[alerts]]\ntype = \u201cslack\u201d", "curly quotes"),
        ('unattended_approval = "false"', "true or false, without quotes"),
        ("unattended = true", "`unattended` is not a setting; allowed are unattended_approval"),
        ("[agents]\nunattended_approval = true", "must stand above the first [section]"),
        (SLACK + 'url = "https://example.com/TOKEN"\nunattended_approval = true', "above the first [section]"),
        ('"\\u001b[2J" = 1', "`\\x1b[2j` is not a setting"),
        ("store.keep_days = 1\nstore.keep-days = 2", "given twice"),
        ("store.keep_days = 0", "above 0"),
        ("store.keep_days = nan", "above 0"),
        ("store.keep_days = true", "a number"),
        ('agents.processes = "claude"', "a list such as"),
        ("x = " + "[" * 5000, "not valid TOML"),
        ("x" + ".x" * 5000 + " = 1", "not valid TOML"),
        ("x = " + "1" * 5000, "not valid TOML"),
        ('[alerts]\ntype = "slack"', "must be written [[alerts]]"),
        ('[[alerts]]\ntype = "irc"', "one of slack, discord"),
        (SLACK, "needs exactly one of url, url_file, url_env"),
        (SLACK + 'url = "https://example.com/TOKEN"\nurl_env = "A"', "needs exactly one"),
        (SLACK + 'url = "example.com/TOKEN"', "must start with https://"),
        (SLACK + 'url = "https://example.com/TOKEN\\u200b"', "must start with https://"),
        (SLACK + 'url = "https://example.com:x/TOKEN"', "no valid host and port"),
        (SLACK + 'url_env = "https://example.com/TOKEN"', "name of a variable"),
        (SLACK + 'url_file = "https://example.com/TOKEN"', "path of a file"),
        (SLACK + 'url_env = "A"\nsecret = "TOKEN"', "`alerts[1].secret` does not apply to slack"),
        (SLACK + 'url_env = "A"\ntimeout = 301', "up to 300"),
        ('[[alerts]]\ntype = "command"\ncommand = "notify me"', "a list such as"),
        ('[[alerts]]\ntype = "command"\ncommand = ["./notify"]', "absolute path"),
        ('[[alerts]]\ntype = "command"\ncommand = ["a\\u0000"]', "a list such as"),
    ],
    ids=lambda value: ascii(value)[-40:],
)
@pytest.mark.quick
def test_mistake_is_named_and_no_value_is_quoted(text, expected):
    with pytest.raises(UsageError) as caught:
        parse(text)
    assert expected in caught.value.cause and "TOKEN" not in caught.value.cause


def test_arguments_of_a_command_keep_their_spaces_and_may_be_empty():
    (destination,) = parse('[[alerts]]\ntype = "command"\ncommand = ["say", " a ", ""]').alerts
    assert destination.command == ("say", " a ", "")


def test_manual_lists_every_key_and_its_examples_parse():
    page = (MANUAL / "settings.md").read_text()
    assert [key for key in (*KEY_OF_FIELD.values(), *Destination._fields) if f"`{key}`" not in page] == []
    examples = re.findall(r"(?s)```toml\n(.*?)```", page + (MANUAL / "alerts.md").read_text())
    assert examples and all(parse(example) != Settings() for example in examples)


def test_mistake_at_first_use_stops_protect_and_leaves_no_key(lab):
    lab.settings.write_text(SETTINGS + "typo = 1\n")
    assert "agents.typo" in lab.guard("protect", "--yes", "--no-gate", status=2).stderr
    assert not (lab.data / "keys").exists()


def test_edit_is_in_force_only_once_approved(lab):
    lab.settings.write_text(SETTINGS.replace("true", "false"))
    assert lab.at_terminal("guard protect --yes --no-gate")[0] == 0
    lab.settings.write_text(SETTINGS)
    lab.guard("accept", "--settings", "--yes", status=4)
    assert "not in force" in lab.guard("verify").stderr

    status, screen = lab.at_terminal("guard accept --settings", ("[y/N]", "y"))
    assert status == 0 and "+ unattended_approval = true" in screen
    assert lab.journal("approval")[-1]["detail"] == "changed unattended_approval"
    assert "not in force" not in lab.guard("verify").stderr
    lab.guard("accept", "--settings", "--yes")


def test_comments_need_no_approval(lab):
    lab.protect()
    lab.settings.write_text(f"# a note\n\n{SETTINGS}")
    assert lab.guard("verify").stderr == ""


@pytest.mark.parametrize("damage", ['echo "[" > "$F"', 'rm "$F"', 'rm "$F"; mkfifo "$F"', 'truncate -s 2M "$F"'])
def test_broken_file_leaves_the_approved_settings_in_force(lab, damage):
    lab.protect()
    lab.sh(damage, env={"F": str(lab.settings)})
    assert str(lab.settings) in lab.guard("verify").stderr
    lab.protect(mode="revert")
