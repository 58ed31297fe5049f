"""What guard does about launchd, AppArmor and a Mac's processes, against stand-ins for them."""

import fcntl
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from lab import write_script

from guard.core.errors import GuardError
from guard.engine.writers.process import may_run_under_agent
from guard.setup import service
from guard.setup.health import system_hints
from guard.system.files import write_durably
from guard.system.paths import as_stored, ignores_case, lies_within

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(("refusals", "is_started"), [(0, True), (10, True), (1000, False)])
def test_an_upgrade_waits_until_launchd_has_let_the_old_agent_go(monkeypatch, refusals, is_started):
    called = []

    def launchctl(argv, **_):
        called.append(argv[1])
        is_refused = argv[1] == "bootstrap" and called.count("bootstrap") <= refusals
        return subprocess.CompletedProcess(argv, 5 * is_refused, b"", b"Bootstrap failed: 5: Input/output error")

    monkeypatch.setattr(subprocess, "run", launchctl)
    monkeypatch.setattr(service, "_BOOTSTRAP_PAUSE_SECONDS", 0)
    if is_started:
        service.Launchd().start(has_changed=True)
        assert called == ["bootout", *["bootstrap"] * (refusals + 1)]
    else:
        with pytest.raises(GuardError, match="Bootstrap failed: 5"):
            service.Launchd().start(has_changed=True)


@pytest.mark.parametrize(
    ("restricted", "status", "hints"), [(b"1\n", 1, 1), (b"1\n", 0, 0), (b"0\n", 1, 0), (b"", 1, 0)]
)
def test_apparmor_is_blamed_only_where_it_restricts_and_bubblewrap_fails(
    tmp_path, monkeypatch, restricted, status, hints
):
    write_script(tmp_path / "bwrap", f"exit {status}")
    monkeypatch.setattr(os, "defpath", str(tmp_path))
    monkeypatch.setattr(system_hints, "read_proc", lambda _: restricted)
    assert ["apparmor_parser" in hint.fix for hint in system_hints.apparmor()] == [True] * hints


def test_a_macs_line_of_ancestors_matches_gits(monkeypatch):
    def process(pid, name, **more):
        return SimpleNamespace(pid=pid, name=lambda: name, info={"name": name}, **more)

    above = [process(7, "zsh"), process(6, "Code Helper (Plugin)"), process(1, "launchd"), process(0, "kernel_task")]
    agent = process(9, "node", cmdline=lambda: ["node", "/opt/gemini"], parents=lambda: above)
    monkeypatch.setattr(psutil, "process_iter", lambda *_: [agent])
    assert may_run_under_agent(["bash", "node", "zsh", "Code Helper (Plu", "launchd"], None)
    assert not may_run_under_agent(["zsh", "login", "Terminal", "launchd"], None)


def test_a_mac_is_asked_to_flush_its_drive(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, command: asked.append(command))
    write_durably(f"{tmp_path}/file", b"text")
    assert asked == [51, 51]  # the file, and its folder


def test_names_stay_apart_where_the_file_system_tells_them_apart(tmp_path):
    (tmp_path / "code").mkdir()
    if (tmp_path / "Code").exists():
        pytest.skip("this volume ignores letter case")
    (tmp_path / "Code").mkdir()
    (tmp_path / "CODE").symlink_to("code")
    assert not ignores_case(f"{tmp_path}/code/absent")
    assert as_stored(f"{tmp_path}/Code") == f"{tmp_path}/Code"
    assert not lies_within(f"{tmp_path}/Code/file", f"{tmp_path}/code")
