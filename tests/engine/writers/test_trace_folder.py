"""Git writes command lines to disk only while a watcher reads them."""

import os
import shutil
import signal

import psutil
import pytest
from installs import trace
from lab import wait_for

SECRET = "s3cr3t"
WITH_SECRET = f'git -c http.extraHeader="Authorization: Bearer {SECRET}" status'


def is_on_disk(lab):
    return lab.holds(f'grep -rqa {SECRET} ~ "$XDG_RUNTIME_DIR"')


def leaks(lab):
    lab.sh(WITH_SECRET)
    return is_on_disk(lab)


@pytest.mark.parametrize("variables", [{}, {"XDG_RUNTIME_DIR": ""}])
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_is_written_before_a_watcher_or_after_it(lab, ending, variables):
    trace(lab)
    assert not leaks(lab)
    with lab.watching(env=variables) as watcher:
        watcher.send_signal(signal.SIGSTOP)
        assert leaks(lab)
        os.killpg(watcher.pid, ending)
        watcher.send_signal(signal.SIGCONT)
        watcher.wait()
    wait_for(lambda: not is_on_disk(lab), "the traces to go")
    assert not leaks(lab)


def test_the_services_folder_takes_the_traces_with_it(lab):
    """systemd kills every process of the unit, and then removes its RuntimeDirectory."""
    trace(lab)
    folder = lab.top / "run/dotgit-guard-watcher"
    folder.mkdir()
    with lab.watching(env={"RUNTIME_DIRECTORY": str(folder)}) as watcher:
        watcher.send_signal(signal.SIGSTOP)
        assert leaks(lab)
        for child in psutil.Process(watcher.pid).children():
            child.kill()
        watcher.kill()
    shutil.rmtree(folder)
    assert not leaks(lab)


def test_tracing_outlasts_a_logout_that_deletes_the_runtime_folder(lab):
    trace(lab)
    with lab.watching():
        shutil.rmtree(lab.top / "run")
        wait_for((lab.state / "trace").is_dir, "a new folder")


@pytest.mark.parametrize("place", ["home/.local/state", "run"])
@pytest.mark.parametrize("first_use", ["guard status", "git commit -q --allow-empty -m work"])
def test_an_earlier_releases_spool_goes_at_the_first_use_of_guard(lab, place, first_use):
    trace(lab)
    spool, config = lab.top / place / "dotgit-guard/trace", lab.data / "trace.gitconfig"
    config.write_text(config.read_text().replace(str(lab.state / "trace"), str(spool)))
    lab.protect(gate=True)
    spool.mkdir(parents=True)
    assert leaks(lab)
    lab.sh(first_use, status=None)
    assert not leaks(lab)
    with lab.watching():
        assert spool.is_dir()


def test_an_edited_target_leads_guard_to_no_other_folder(lab):
    trace(lab)
    config = lab.data / "trace.gitconfig"
    config.write_text(config.read_text().replace(str(lab.state / "trace"), str(lab.worktree)))
    lab.guard("status", status=None)
    with lab.watching():
        pass
    assert (lab.worktree / "file").exists()
