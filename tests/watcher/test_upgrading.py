"""A watcher whose package is replaced while it runs."""

import json
import shutil
import socket

import psutil
import pytest
from chat_services import Service, configure
from lab import PATIENCE, wait_for
from watching import frozen

pytestmark = pytest.mark.fresh_processes


@pytest.fixture
def chat(installed):
    service = Service("webhook")
    configure(installed, service.table())
    installed.sh("guard install --no-service; guard protect --yes --mode revert")
    yield service
    service.stop()


def package_of(lab):
    return next(lab.top.glob("venv/lib/python*/site-packages/guard"))


def watching(lab, **options):
    """Runs the lab's own copy of guard, in place of the one that `Lab.watching` names."""
    return lab.watching(wrapper=["sh", "-c", "exec guard watch"], **options)


def replace(path, old, new):
    text = path.read_text()
    assert old in text
    path.unlink()
    path.write_text(text.replace(old, new))


def starts(lab):
    return lab.watch_log.read_text().count("watching 1 repository")


def test_it_alerts_while_the_package_is_gone_and_then_runs_the_new_one(installed, chat):
    lab, package = installed, package_of(installed)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{lab.top}/notify")
        manager.settimeout(PATIENCE)
        with watching(lab, env={"NOTIFY_SOCKET": f"{lab.top}/notify"}) as watcher:
            assert manager.recv(100) == b"READY=1"
            children, spool = psutil.Process(watcher.pid).children(), (lab.state / "trace").resolve()
            package.rename(lab.top / "new")
            lab.sh("git config core.pager planted", lab.worktree)
            chat.wait_for("core.pager")

            chat.stop()
            lab.sh("git config core.editor planted", lab.worktree)
            replace(lab.top / "new/watcher/daemon.py", '"the watcher started"', '"the new watcher started"')
            shutil.copytree(lab.top / "new", package)
            wait_for(lambda: manager.recv(100) == b"READY=1", "the new code to report to systemd")
            chat.start()
            chat.wait_for("core.editor")
            assert "the new watcher started" in lab.watch_log.read_text()
            assert watcher.poll() is None and not any(child.is_running() for child in children)
            assert (lab.state / "trace").resolve() == spool
            lab.sh("git config core.sshCommand planted", lab.worktree)
            assert chat.wait_for("core.sshcommand").json["writer"]["confidence"] == "reported"
    assert not spool.exists() and not chat.about("watcher")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("alerts/senders.py", "guard.alerts.http", "guard.alerts.not_there_yet"),
        ("alerts/http.py", "import httpx", "import a_missing_library"),
        ("watcher/daemon.py", "start_store(self.store)", "raise RuntimeError"),
    ],
)
def test_code_that_cannot_start_is_not_taken_up_until_it_is_mended(installed, chat, file, old, new):
    lab = installed
    with watching(lab):
        replace(package_of(lab) / file, old, new)
        wait_for(lambda: "cannot start" in lab.watch_log.read_text(), "the trial")
        lab.sh("git config core.pager planted", lab.worktree)
        chat.wait_for("core.pager")
        assert starts(lab) == 1
        replace(package_of(lab) / "__init__.py", "TYPE_CHECKING = False", "TYPE_CHECKING = False  # newer")
        replace(package_of(lab) / file, new, old)
        wait_for(lambda: starts(lab) == 2, "the mended code")


def test_install_restarts_a_background_watcher_that_takes_up_no_upgrade(installed, chat):
    lab = installed
    (lab.top / "no-manager").touch()
    with lab.watching() as other_copy:
        assert "runs an older guard" in lab.sh("fake-agent guard install --yes").stdout
        assert other_copy.poll() is None
        said = lab.sh("guard install --yes").stdout
        restarted = psutil.Process(json.loads((lab.state / "watcher.json").read_text())["pid"])
        restarted.terminate()
        wait_for(lambda: json.loads((lab.state / "watcher.json").read_text())["stopped"], "its end")
        assert "Restarted the watcher" in said and restarted.pid != other_copy.pid and other_copy.poll() == 0


def test_a_watcher_that_takes_up_no_upgrades_is_named_by_status_and_at_each_approval(lab):
    lab.protect()
    with lab.watching() as watcher:
        assert "older guard" not in lab.guard("status", status=None).stdout
        with frozen(watcher):
            heartbeat = json.loads((lab.state / "watcher.json").read_text())
            del heartbeat["package"]
            (lab.state / "watcher.json").write_text(json.dumps(heartbeat))
            shown = lab.guard("status", status=None)
            assert "older guard" in shown.stdout + shown.stderr
            assert "Run: guard install" in lab.sh("git config pull.rebase true; guard accept --yes").stdout
