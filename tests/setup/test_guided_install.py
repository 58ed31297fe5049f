"""`guard install` at a real pseudo-terminal, and its flags."""

import contextlib
import json
import os
import re

import pytest
from chat_services import TOKEN, Service
from lab import tool, write_script

from guard.alerts.settings_edit import with_setting
from guard.core.records.settings import parse_settings, type_of_webhook
from guard.fence.kernel import why_no_fence

FENCE = [] if why_no_fence() else [("sudo will not work", "")]


@pytest.fixture
def newcomer(installed):
    """Has two repositories in ~/src, and a stand-in for Claude Code as the only agent."""
    installed.sh('mkdir -p ~/src ~/.claude; for name in one two; do git clone -q "$TOP/origin.git" ~/src/$name; done')
    installed.sh('cp "$G/hooks/commit-msg" ~/src/one/.git/hooks/')
    write_script(installed.top / "bin/claude", 'exec "$@"')
    (installed.top / "bin/git").symlink_to(tool("git"))
    installed.env |= {"PATH": f"{installed.top}/bin:/usr/bin:/bin", "SHELL": "/bin/bash"}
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
    (lab.main / "pyproject.toml").write_text('[project]\nname = "dotgit-guard"\n')
    answers = [("in the background", ""), ("Claude Code", ""), *FENCE, ("prompt", ""), ("repositories [~/src]", "")]
    answers += [("Webhook URL", "hooks.example"), ("Webhook URL", chat.url), ("Go ahead?", "")]
    try:
        status, screen = lab.at_terminal("guard install", *answers)
        assert status == 0 and "Done. guard protects 2 repositories" in screen, screen
        assert "hooks/commit-msg" in screen and "prepare-commit-msg" not in screen and TOKEN not in screen
        assert chat.about("This is a test") and modes(lab) == {"one": "revert", "two": "revert"}
        assert "guard-agent-hook" in (lab.home / ".claude/settings.json").read_text()
        assert (lab.data / "launchers/claude").exists() == bool(FENCE)
        lab.sh("fake-agent git config core.hooksPath /dev/null", lab.home / "src/two")
        chat.wait_for("reverted a critical change in two")
        status, screen = lab.at_terminal("guard install", cwd=lab.home)
        assert status == 0 and "Everything was set up already" in screen and "?" not in screen
    finally:
        lab.sh("guard uninstall --yes", lab.home)
    assert not json.loads(lab.guard("status", "--json", cwd=lab.home, status=None).stdout)["watcher"]["running"]


def test_flags_answer_their_questions_and_a_no_changes_nothing(newcomer):
    lab = newcomer
    before = lab.sh("find ~ -type f -exec cksum {} + | sort").stdout
    command = (
        "guard install --no-service --agent none --no-launchers --no-prompt --no-fence --alerts none --mode STRICT"
    )
    typed = [("repositories", "~/nowhere"), ("is no folder", '"~/src/one", ~/src/two/ ')]
    status, screen = lab.at_terminal(command, *typed, ("Go ahead?", "n"), cwd=lab.home)
    assert status == 4 and "2 repositories" in screen
    assert lab.sh("find ~ -type f -exec cksum {} + | sort").stdout == before


def test_enter_alone_fills_one_screen_and_guards_a_user_with_no_repository_yet(newcomer):
    lab = newcomer
    lab.sh("rm -rf ~/src")
    answers = [("in the background", ""), ("Claude Code", ""), *FENCE, ("prompt", ""), ("[~/src]", "")]
    status, screen = lab.at_terminal("guard install", *answers, ("Webhook URL", ""), ("Go ahead?", ""), cwd=lab.home)
    assert status == 0 and "each new clone in ~/src" in screen and (lab.home / "src").is_dir()
    assert screen.count("\n") <= 24 and not re.search(r"\b(gate|tracing|approval key|problem)", screen), screen
    lab.sh("git config --global core.hooksPath /dev/null")
    assert "core.hookspath" in lab.guard("verify", "--all", status=1).stdout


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
