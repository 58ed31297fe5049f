"""`guard install` at a real pseudo-terminal, and its flags."""

import contextlib
import json
import os
import signal

import pytest
from chat_services import TOKEN, Service
from lab import wait_for

from guard.alerts.settings_edit import with_setting
from guard.core.records.settings import parse_settings, type_of_webhook
from guard.fence.kernel import why_no_fence

FENCE = [] if why_no_fence() else [("Fence every", "")]


@pytest.fixture
def newcomer(installed):
    """Has two repositories in ~/src, and Claude Code's folder."""
    installed.sh('mkdir -p ~/src ~/.claude; for name in one two; do git clone -q "$TOP/origin.git" ~/src/$name; done')
    installed.sh('cp "$G/hooks/commit-msg" ~/src/one/.git/hooks/')
    return installed


@pytest.fixture
def chat():
    with contextlib.ExitStack() as stack:
        stack.callback((service := Service("webhook")).stop)
        yield service


def modes(lab):
    repos = json.loads(lab.guard("status", "--json", cwd=lab.home).stdout)["repos"]
    return {os.path.basename(repo["path"]): repo["mode"] for repo in repos if not repo["user"]}


@pytest.mark.quick
def test_the_usual_answers_set_everything_up_with_one_approval(newcomer, chat):
    lab = newcomer
    (lab.top / "no-manager").touch()
    answers = [("in the background?", ""), ("Claude Code", ""), ("repositories [~/src]", ""), ("[revert]", ""), *FENCE]
    answers += [("Webhook URL", "hooks.example"), ("Webhook URL", chat.url), ("Approve all of this?", "y")]
    try:
        status, screen = lab.at_terminal("guard install", *answers, cwd=lab.home)
        assert status == 0 and "No problems." in screen.splitlines()[-1], screen
        assert "hooks/commit-msg" in screen and "prepare-commit-msg" not in screen and TOKEN not in screen
        assert chat.about("This is a test") and modes(lab) == {"one": "revert", "two": "revert"}
        assert "guard-agent-hook" in (lab.home / ".claude/settings.json").read_text()
        assert parse_settings(lab.settings.read_bytes(), "").fence == bool(FENCE)
        lab.sh("fake-agent git config core.hooksPath /dev/null", lab.home / "src/two")
        chat.wait_for("reverted a critical change in two")
        status, screen = lab.at_terminal("guard install", cwd=lab.home)
        assert status == 0 and "Everything was set up already" in screen and "?" not in screen
    finally:
        if pid := json.loads(lab.guard("status", "--json", cwd=lab.home).stdout)["watcher"]["pid"]:
            os.kill(pid, signal.SIGTERM)
            wait_for(lambda: "not running" in lab.guard("status", cwd=lab.home).stdout, "the watcher to stop")


def test_flags_answer_their_questions_and_a_no_changes_nothing(newcomer):
    lab = newcomer
    before = lab.sh("find ~ -type f -exec cksum {} + | sort").stdout
    command = "guard install --no-service --agent none --no-fence --alerts none"
    typed = [("repositories", "~/nowhere"), ("is no folder", '"~/src/one", ~/src/two/ '), ("[revert]", "STRICT")]
    status, screen = lab.at_terminal(command, *typed, ("Approve all of this?", ""), cwd=lab.home)
    assert status == 4 and screen.count("strict mode") == 2
    assert lab.sh("find ~ -type f -exec cksum {} + | sort").stdout == before


def test_without_a_terminal_it_does_only_what_flags_name(newcomer, chat):
    lab = newcomer
    lab.sh("guard install --no-service", lab.home)
    assert modes(lab) == {} and not (lab.home / ".claude/settings.json").exists()
    refused = lab.sh(f"fake-agent guard install --no-service --yes --alerts {chat.url}", lab.home, status=4)
    assert "Only a person" in refused.stderr and TOKEN not in lab.guard("log", "--json").stdout
    lab.sh(f"guard install --no-service --yes --scan src --mode revert --fence --alerts {chat.url}", lab.home)
    assert modes(lab) == {"one": "revert", "two": "revert"} and chat.about("This is a test")
    lab.sh('git clone -q "$TOP/origin.git" ~/src/three; guard protect --new --yes', lab.home)
    assert modes(lab)["three"] == "revert"
    assert "is no folder" in lab.sh("guard install --scan nowhere", status=2).stderr


@pytest.mark.quick
@pytest.mark.parametrize(
    "text",
    ["", "# mine\r\n[Run]\r\nFence = false # why\r\n", 'run.allow_write = ["a"]\n', '[[alerts]]\ntype = "desktop"\n'],
)
def test_a_setting_is_added_to_the_file_as_it_was_typed(text):
    edited = with_setting(text.encode(), "run", "fence", True)
    assert parse_settings(edited, "") == parse_settings(text.encode(), "")._replace(fence=True)
    assert edited.count(b"#") == text.count("#")


@pytest.mark.quick
def test_a_webhooks_service_is_told_by_its_url():
    urls = {
        "slack": "https://hooks.slack.com/services/T/B/x",
        "discord": "https://discord.com/api/webhooks/1/x",
        "teams": "https://prod-1.westus.logic.azure.com:443/workflows/x",
        "mattermost": "https://chat.example.com/hooks/" + "a" * 26,
        "webhook": "https://example.com/hooks.slack.com/",
    }
    assert list(map(type_of_webhook, urls.values())) == list(urls)
