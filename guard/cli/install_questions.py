"""The questions of `guard install`. A flag answers its question, and what is set up already is not asked about."""

import os
import sys
from typing import NamedTuple

import click

from guard.cli.common import out
from guard.core.model.baseline import DEFAULT_MODE, MODES
from guard.core.model.snapshot import is_within
from guard.core.records.journal_text import count
from guard.core.records.settings import url_mistake
from guard.core.text.redact import escape
from guard.engine.selection import select_all
from guard.fence.kernel import why_no_fence
from guard.git import locate
from guard.setup.agent_hooks import AGENTS
from guard.setup.service import find_manager
from guard.setup.tracing import is_tracing
from guard.store.store import Store

NONE = "none"

_USUAL_FOLDERS = ("src", "code", "projects", "work", "dev", "repos", "git", "workspace", "developer", "github")
_SUGGESTED_DEPTH = 3
_MODES = """\
When something that you have not approved changes git's hooks or config, guard can:
  alert   tell you, and refuse the commits and pushes that it would alter
  revert  also undo it at once, unless you made it or it is harmless (recommended)
  strict  undo your own and the harmless changes too"""


class Answers(NamedTuple):
    """What is to be set up. None is a question that has no answer yet."""

    service: bool | None
    agents: tuple[str, ...] | None  # as `--agent` names them
    folders: tuple[str, ...] | None
    mode: str | None
    fence: bool | None
    alerts_url: str | None


def ask_the_rest(store: Store, given: Answers) -> Answers:
    has_repos = bool(select_all(store).repos)
    is_first_time, settings = not (has_repos and is_tracing(store.folders)), store.settings()
    if is_first_time:
        out.say("This sets guard up. Enter takes the answer in brackets, and nothing changes until you approve.", "dim")
    answers = given
    if given.service is None and is_first_time and not store.watcher_is_running():
        answers = answers._replace(service=_ask_service())
    if given.agents is None:
        answers = answers._replace(agents=_ask_agents())
    if given.folders is None and not has_repos:
        answers = answers._replace(folders=_ask_folders())
    if given.mode is None and answers.folders and not has_repos:  # Enter must not change a mode that was chosen
        out.say(_MODES)
        mode = click.prompt("Mode", DEFAULT_MODE, type=click.Choice(MODES, case_sensitive=False))
        answers = answers._replace(mode=mode)
    if given.fence is None and is_first_time and sys.platform == "linux" and not (settings.fence or why_no_fence()):
        out.say("Under `guard run -- AGENT`, a fence can turn harmful writes away before they land. sudo fails inside.")
        answers = answers._replace(fence=click.confirm("Fence every `guard run`?", default=True))
    if given.alerts_url is None and is_first_time and not settings.alerts:
        answers = answers._replace(alerts_url=_ask_url())
    return answers


def _ask_service() -> bool:
    if (manager := find_manager()) and manager.is_reachable():
        return click.confirm("Run the watcher as a service, now and at each login?", default=True)
    return click.confirm("No service manager runs here. Start the watcher in the background?", default=True)


def _ask_agents() -> tuple[str, ...]:
    found = [each for each in AGENTS if each.is_found() and not each.is_installed()]
    question = f"Add hooks to {', '.join(each.title for each in found)}, to stop shortcuts such as --no-verify?"
    return tuple(each.flag for each in found) if found and click.confirm(question, default=True) else ()


def _ask_folders() -> tuple[str, ...]:
    home = os.path.realpath(os.path.expanduser("~"))
    usual = (f"{home}/{name}" for name in sorted(os.listdir(home)) if name.lower() in _USUAL_FOLDERS)
    counts = {folder: len({*locate.repositories_below(folder, depth=_SUGGESTED_DEPTH)}) for folder in usual}
    suggested = [folder for folder, number in counts.items() if number]
    for folder in suggested:
        out.say(f"{escape(folder)} holds {count(counts[folder], 'repository', 'repositories')}.")
    here = locate.locate(".")
    if here and here.repo.path != home and not any(is_within(here.repo.path, folder) for folder in suggested):
        suggested.append(here.repo.path)
    # What is shown is escaped, so Enter is told apart from typing the same text.
    shown = ", ".join(escape("~" + f[len(home) :] if is_within(f, home) else f) for f in suggested) or NONE

    def folders_in(answer: str) -> tuple[str, ...]:
        return tuple(suggested) if answer == shown else _typed_folders(answer)

    folders: tuple[str, ...] = click.prompt("Folders that hold your repositories", shown, value_proc=folders_in)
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
    out.say("Alerts can go to the incoming webhook of Slack, Discord, Mattermost or Teams, or to any other.")
    while True:
        # It is a secret, so it is not shown, and click does not repeat it in an error.
        url: str = click.prompt("Webhook URL (hidden; Enter for none)", "", hide_input=True, show_default=False).strip()
        if not url or url.lower() == NONE or not (mistake := url_mistake("webhook", url)):
            return url or NONE
        out.say(f"The URL {mistake}.", "yellow")
