"""The questions of `guard install`. A flag answers its question, and what is set up already is not asked about."""

import os
from typing import NamedTuple

import click

from guard.cli.common import out
from guard.core.model.snapshot import SMALL_FILE_BYTES, is_within
from guard.core.records.settings import url_mistake
from guard.core.text.redact import escape
from guard.engine.scans import Scans
from guard.engine.selection import select_all
from guard.fence.kernel import why_no_fence
from guard.git import locate
from guard.setup import launchers
from guard.setup.agent_hooks import AGENTS
from guard.setup.tracing import is_tracing
from guard.setup.user_files import from_home
from guard.store.store import Store
from guard.system.files import read_or_empty

NONE = "none"

_USUAL_FOLDERS = ("src", "code", "projects", "work", "dev", "repos", "git", "workspace", "developer", "github")
_WELCOME = """\
guard keeps coding agents from changing git's hooks and settings unseen.
Enter takes the answer in brackets. Nothing changes before the last question."""


class Answers(NamedTuple):
    """What is to be set up. None is a question that has no answer yet."""

    service: bool | None
    agents: tuple[str, ...] | None  # as `--agent` names them
    launchers: bool | None
    prompt: bool | None
    folders: tuple[str, ...] | None
    alerts_url: str | None


def is_first_time(store: Store) -> bool:
    """Also after `guard uninstall`."""
    return not ((select_all(store).repos or Scans(store).folders) and is_tracing(store.folders))


def ask_the_rest(store: Store, given: Answers) -> Answers:
    is_first, answers = is_first_time(store), given
    if is_first:
        out.say(_WELCOME, "dim")
    if given.service is None and is_first and not store.watcher_is_running():
        question = "Keep watch in the background, and undo harmful changes?"
        answers = answers._replace(service=click.confirm(question, default=True))
    if given.agents is None:
        answers = answers._replace(agents=_ask_agents())
    if given.launchers is None and _ask_launchers(store):
        answers = answers._replace(launchers=True)
    may_offer_prompt = given.prompt is None and is_first and not launchers.has_prompt(store.folders)
    if may_offer_prompt and click.confirm("Show in your shell's prompt when something waits for you?"):
        answers = answers._replace(prompt=True)
    if given.folders is None and not select_all(store).repos:
        answers = answers._replace(folders=_ask_folders(Scans(store).folders or _suggested_folders()))
    if given.alerts_url is None and is_first and not store.settings().alerts:
        answers = answers._replace(alerts_url=_ask_url())
    return answers


def _ask_agents() -> tuple[str, ...]:
    found = [each for each in AGENTS if each.is_found() and not each.is_installed()]
    question = f"Refuse shortcuts such as --no-verify in {', '.join(each.title for each in found)}?"
    return tuple(each.flag for each in found) if found and click.confirm(question, default=True) else ()


def _ask_launchers(store: Store) -> bool:
    names = launchers.agents_on_path(store.folders)
    if not names or launchers.installed_launchers(store.folders) or why_no_fence():
        return False
    out.say(f"When you type {' or '.join(names)}, guard can block harmful changes before they land.")
    return click.confirm("sudo will not work inside an agent then. Block them?", default=True)


def _is_guards_own_clone(path: str) -> bool:
    """Whoever has just installed guard from its clone still stands there."""
    return b'name = "dotgit-guard"' in read_or_empty(f"{path}/pyproject.toml", SMALL_FILE_BYTES)


def _suggested_folders() -> list[str]:
    home = os.path.realpath(os.path.expanduser("~"))
    usual = (f"{home}/{name}" for name in sorted(os.listdir(home)) if name.lower() in _USUAL_FOLDERS)
    suggested = [os.path.realpath(folder) for folder in usual if os.path.isdir(folder)]
    if here := locate.locate("."):
        path = here.repo.path
        if path != home and not any(is_within(path, each) for each in suggested) and not _is_guards_own_clone(path):
            suggested.append(path)
    return suggested or [f"{home}/{_USUAL_FOLDERS[0]}"]  # `install` makes it, so that clones have a place to go


def _ask_folders(suggested: list[str]) -> tuple[str, ...]:
    # What is shown is escaped, so Enter is told apart from typing the same text.
    shown = ", ".join(escape(from_home(folder)) for folder in suggested)

    def folders_in(answer: str) -> tuple[str, ...]:
        return tuple(suggested) if answer == shown else _typed_folders(answer)

    folders: tuple[str, ...] = click.prompt("Folders where you keep repositories", shown, value_proc=folders_in)
    return folders


def _typed_folders(answer: str) -> tuple[str, ...]:
    if answer.strip().lower() == NONE:
        return ()
    words = [answer] if os.path.isdir(os.path.expanduser(answer)) else answer.split(",")
    folders = [os.path.expanduser(word.strip().strip("'\"")) for word in words if word.strip()]
    for folder in folders:
        if not os.path.isdir(folder):
            raise click.BadParameter(f"{escape(folder)} is no folder. Put commas between folders, or say {NONE}.")
    return tuple(map(os.path.realpath, folders))


def _ask_url() -> str:
    question = "Webhook URL for alerts in Slack, Discord or the like (hidden) [none]"
    while True:
        # It is a secret, so it is not shown, and click does not repeat it in an error.
        url: str = click.prompt(question, "", hide_input=True, show_default=False).strip()
        if not url or url.lower() == NONE or not (mistake := url_mistake("webhook", url)):
            return url or NONE
        out.say(f"The URL {mistake}.", "yellow")
