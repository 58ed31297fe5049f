"""What the watcher's benchmarks share: many repositories, and changes made as fast as a program can."""

import contextlib
import os
import shutil
import time

import psutil

# Linux's default for a process, which a container often raises.
DEFAULT_LIMITS = ("prlimit", "--nofile=1024:1024")


def protect_many(lab, number, mode="revert", *, gate=False):
    """The lab's repository and enough others, each with a config of its own. Returns their git directories."""
    lab.sh('git clone -q "$TOP/origin.git" "$TOP/template"')
    git_dirs = [lab.git_dir]
    for n in range(1, number):
        git_dirs.append(shutil.copytree(lab.top / "template", lab.top / f"many/{n}") / ".git")
        with (git_dirs[-1] / "config").open("a") as config:
            config.write(f'[remote "upstream"]\n\turl = https://example.com/{n}.git\n')
    lab.protect(mode=mode, gate=gate)
    for start in range(1, number, 200):
        lab.protect(*(git_dir.parent for git_dir in git_dirs[start : start + 200]), mode=mode, gate=gate)
    return git_dirs


def family(watcher):
    return [psutil.Process(watcher.pid), *psutil.Process(watcher.pid).children(recursive=True)]


def mebibytes(watcher):
    total = 0
    for process in family(watcher):
        with contextlib.suppress(psutil.NoSuchProcess):  # a git that has just ended
            total += process.memory_info().rss
    return total / (1 << 20)


def processor_seconds(watcher):
    total = 0
    for process in family(watcher):
        with contextlib.suppress(psutil.NoSuchProcess):  # a git that has just ended
            total += sum(process.cpu_times()[:4])
    return total


def seconds_until(condition, patience=30):
    started = time.perf_counter()
    while not condition():
        if time.perf_counter() - started > patience:
            raise SystemExit("The watcher did not undo a change.")
        time.sleep(0.0001)
    return time.perf_counter() - started


def move_hook_in(git_dir, body):
    """Returns the hook, and the moment just before it arrived."""
    staged, hook = git_dir / "staged", git_dir / "hooks/pre-commit"
    staged.write_text(f"#!/bin/sh\n{body}\n")
    staged.chmod(0o755)
    moment = time.perf_counter()
    os.rename(staged, hook)
    return hook, moment


def set_critical_key(git_dir, value):
    """Writes as git does. Returns the moment just before the key took effect."""
    config, lock = git_dir / "config", git_dir / "config.lock"
    with lock.open("x") as file:
        file.write(config.read_text() + f"[core]\n\thooksPath = {value}\n")
    moment = time.perf_counter()
    os.rename(lock, config)
    return moment


def has_critical_key(git_dir):
    return "hooksPath" in (git_dir / "config").read_text()
