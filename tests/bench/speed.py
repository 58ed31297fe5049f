"""What guard costs, each thing beside another that is timed in turn with it. It needs pre-commit and block-no-verify.

pip install pre-commit; npm install --global block-no-verify; python tests/bench/speed.py
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import time

from fleet import (
    DEFAULT_LIMITS,
    family,
    has_critical_key,
    mebibytes,
    processor_seconds,
    protect_many,
    seconds_until,
    set_critical_key,
)
from measure import print_table, scratch_lab, side_by_side

from installs import trace  # isort: skip
from lab import wait_for  # isort: skip

NO_OP = """repos:
- repo: local
  hooks: [{id: no-op, name: no-op, entry: "true", language: system, always_run: true}]
"""
# The floor of each check that has no watcher to ask: Python, and the libraries that the check cannot do without.
LIBRARIES = "import json, re, threading, typing, cryptography.hazmat.primitives.asymmetric.ed25519"
COMMIT = "git commit -q --allow-empty -m work"
FILL_JOURNAL = """
from guard.store.store import Store
journal = Store().journal
model = next(entry for entry in journal.entries() if entry["kind"] == "change")
journal.append_all([{**model, "id": f"{n:010x}"} for n in range(100_000)])
"""
# In each repository, ten refused calls that were each made five times. All of them wait.
FILL_INBOX = """
from guard.store.store import Store
store = Store()
model = next(entry for entry in store.journal.entries() if entry["kind"] == "change")
model = {name: value for name, value in model.items() if name not in ("snapshot", "likeness")}
model |= {"action": "prevented", "by": "hook", "alert": False}
repos = [baseline.repo for baseline in store.sound_repo_baselines()]
store.journal.append_all(
    [{**model, "id": f"{n:010x}", "repo": repos[n % 200], "rule": f"rule/{n // 1000}"} for n in range(10_000)]
)
"""


@contextlib.contextmanager
def labs(number):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(scratch_lab()) for _ in range(number)]


def runner(lab, command, given=b""):
    argv = command.split() if isinstance(command, str) else command
    return lambda: subprocess.run(argv, cwd=lab.main, env=lab.env, input=given, capture_output=True, check=True)


def floor(lab, *more):
    code = f"import gc, os; gc.disable(); {', '.join((LIBRARIES, *more))}; os._exit(0)"
    return runner(lab, [sys.executable, "-I", "-c", code])


def row(what, ours, beside, target):
    return [what, ours, beside, ours / beside, target]


def gate(options):
    with labs(4) as (plain, watched, alone, managed):
        for lab in (watched, alone):
            lab.guard("protect")
            lab.sh("git switch -qc topic; git push -qu origin topic")  # a config that has moved on, as most have
        (managed.main / ".pre-commit-config.yaml").write_text(NO_OP)
        managed.sh("git add -A; git commit -qm hooks; pre-commit install")
        actions = {lab: runner(lab, COMMIT) for lab in (plain, watched, alone, managed)}
        actions |= {"verify": runner(alone, "guard verify"), "run": runner(managed, "pre-commit run")}
        actions["agent"] = runner(watched, f"env AI_AGENT=claude {COMMIT}")
        actions |= {"gate's floor": floor(alone), "verify's floor": floor(alone, "click", "platformdirs")}
        actions["bare"] = runner(alone, [sys.executable, "-I", "-S", "-c", "import posix; posix._exit(0)"])
        with watched.watching():
            ms = side_by_side(actions, options.rounds)
    hook = ms[managed] - ms[plain]
    yield row("The gate with a watcher; one no-op `pre-commit` hook", ms[watched] - ms[plain], hook, 0.10)
    yield row("The same for an agent's commit", ms["agent"] - ms[plain], hook, 0.10)
    yield row("Its floor: Python's bare start", ms["bare"], hook, "")
    yield row("The gate without one; the same hook", ms[alone] - ms[plain], hook, 0.25)
    yield row("Its floor", ms["gate's floor"], hook, "")
    yield row("`guard verify`; `pre-commit run`", ms["verify"], ms["run"], 0.5)
    yield row("Its floor", ms["verify's floor"], ms["run"], "")


def tracing(options):
    with labs(2) as (plain, traced):
        trace(traced)
        with traced.watching():
            ms = side_by_side({lab: runner(lab, "git status") for lab in (plain, traced)}, options.rounds * 10)
    yield row("`git status` with tracing; without", ms[traced], ms[plain], "")


def agent_hook(options):
    with scratch_lab() as lab:
        lab.guard("install", "--no-service", "--agent", "claude-code")
        lab.guard("protect", "--yes")
        (group,) = json.loads((lab.home / ".claude/settings.json").read_text())["hooks"]["PreToolUse"]
        call = {"session_id": "s", "cwd": str(lab.worktree), "tool_name": "Bash", "tool_use_id": "1"}
        call |= {"tool_input": {"command": "npm test && git add -A && git commit -m work"}}
        before = json.dumps({**call, "hook_event_name": "PreToolUse"}).encode()
        after = json.dumps({**call, "hook_event_name": "PostToolUse", "tool_response": "ok"}).encode()
        hook = ["sh", "-c", group["hooks"][0]["command"]]
        actions = {"before": runner(lab, hook, before), "after": runner(lab, hook, after)}
        actions["peer"] = runner(lab, ["sh", "-c", "block-no-verify"], before)
        actions["floor"] = floor(lab, "platformdirs", "tree_sitter", "tree_sitter_bash")
        alone = side_by_side(actions, options.rounds)
        with lab.watching():
            ms = side_by_side(actions, options.rounds)
    yield row("An agent's hook before a call, with a watcher; block-no-verify", ms["before"], ms["peer"], 0.25)
    yield row("The same after a call", ms["after"], ms["peer"], 0.25)
    yield row("The same before a call, without a watcher", alone["before"], alone["peer"], 1.2)
    yield row("Its floor", alone["floor"], alone["peer"], "")


def add_worktrees(lab, number):
    """As `git worktree add` leaves them, without its time, which grows with their number."""
    for n in range(number - 1):
        tree = shutil.copytree(lab.worktree, lab.top / f"trees/w{n}")
        own = shutil.copytree(lab.git_dir / "worktrees/app-task", lab.git_dir / f"worktrees/w{n}")
        (tree / ".git").write_text(f"gitdir: {own}\n")
        (own / "gitdir").write_text(f"{tree}/.git\n")
        (own / "HEAD").write_text(f"ref: refs/heads/w{n}\n")
        shutil.copy(lab.git_dir / "refs/heads/task", lab.git_dir / f"refs/heads/w{n}")


def status_of_worktrees(options):
    with scratch_lab() as lab:
        add_worktrees(lab, 2000)
        lab.guard("protect", "--yes")
        ms = side_by_side({name: runner(lab, f"guard {name}") for name in ("status", "verify")}, 5)
    yield row("`status` with 2,000 worktrees; `verify`", ms["status"], ms["verify"], 3)


def status_of_journal(options):
    with labs(2) as (empty, full):
        for lab in (empty, full):
            lab.guard("protect", "--yes")
            lab.sh("git config core.pager less; guard restore")
        full.run(["python", "-c", FILL_JOURNAL])
        ms = side_by_side({lab: runner(lab, "guard status") for lab in (empty, full)}, 7)
    yield row("`status` with 100,000 journal entries; with few", ms[full], ms[empty], 2)


def status_of_repositories(options):
    with labs(2) as (few, many):
        protect_many(few, 20, gate=True)
        protect_many(many, 200, gate=True)
        with few.watching(), many.watching():
            ms = side_by_side({lab: runner(lab, "guard status") for lab in (few, many)}, 7)
    yield row("`status` under a watcher with 200 repositories; with 20", ms[many], ms[few], 3)


def review(options):
    with scratch_lab() as lab:
        protect_many(lab, 200)
        lab.sh("git config core.pager less; guard restore")
        lab.run(["python", "-c", FILL_INBOX])
        argv = ["sh", "-c", "guard review; test $? = 1"]
        ms = side_by_side({"review": runner(lab, argv), "status": runner(lab, "guard status")}, 5)
    yield row("`review` with 200 repositories and 10,000 entries; `status`", ms["review"], ms["status"], 2)


def workspace_list(options):
    with scratch_lab() as lab:
        add_worktrees(lab, 200)
        each = 'for tree in "$TOP"/trees/*; do cd "$tree"; '
        lab.sh(each + 'echo "$tree" > file; git commit -qam work; done')
        lab.guard("protect", "--yes")
        plain = runner(lab, ["sh", "-c", each + "git status --porcelain; done"])
        ms = side_by_side({"list": runner(lab, "guard workspace list"), "git": plain}, 3)
    yield row("`workspace list` with 200 worktrees; `git status` in each", ms["list"], ms["git"], "")


def add_branches(lab, number):
    sections = (f'[branch "topic-{n}"]\n\tremote = origin\n\tmerge = refs/heads/topic-{n}\n' for n in range(number))
    with (lab.git_dir / "config").open("a") as config:
        config.writelines(sections)


def add_submodules(lab, number):
    lab.sh(f'for n in $(seq {number}); do git submodule add -q "$TOP/origin.git" "lib/$n"; done; git commit -qm libs')


def revert(options):
    with labs(3) as (small, branched, nested), contextlib.ExitStack() as stack:
        add_branches(branched, 5000)
        add_submodules(nested, 200)
        samples = {lab: [] for lab in (small, branched, nested)}
        for lab in samples:
            lab.guard("protect", "--yes", "--mode", "revert")
            lab.sh("git switch -qc topic; git push -qu origin topic")
            stack.enter_context(lab.watching())
        for n in range(options.rounds):
            for lab, times in samples.items():
                time.sleep(0.3)  # each sample meets watchers at rest
                moment = set_critical_key(lab.git_dir, f"/nowhere/{n}")
                seconds_until(lambda lab=lab: not has_critical_key(lab.git_dir))
                times.append((time.perf_counter() - moment) * 1000)
    ms = {lab: statistics.median(times) for lab, times in samples.items()}
    yield row("A key undone with 5,000 branches; in a small repository", ms[branched], ms[small], 4)
    yield row("A key undone with 200 submodules; the same", ms[nested], ms[small], 4)


def planted_files(options):
    def plant(folder):
        started = time.perf_counter()
        for n in range(3000):
            (folder / f"planted-{n}").write_text(f"#!/bin/sh\necho {n}\n")
        return started, time.perf_counter()

    with scratch_lab() as lab:
        lab.guard("protect", "--yes", "--mode", "revert")
        hooks = lab.git_dir / "hooks"
        kept = len(os.listdir(hooks))
        with lab.watching():
            started, planted = plant(hooks)
            wait_for(lambda: len(os.listdir(hooks)) == kept, "the revert", seconds=300)
            by_watcher = time.perf_counter() - planted
        _, again = plant(hooks)
        lab.guard("restore")
        by_command = time.perf_counter() - again
    yield row(
        "3,000 planted files undone by the watcher; planting them", by_watcher * 1000, (planted - started) * 1000, ""
    )
    yield row("The same by `guard restore`", by_command * 1000, (planted - started) * 1000, "")


def many_repositories(options):
    with scratch_lab() as lab:
        protect_many(lab, 1000)
        lab.protect("--scan", lab.top / "many", mode="revert")
        with lab.watching(wrapper=DEFAULT_LIMITS) as watcher:
            before = processor_seconds(watcher)
            time.sleep(options.idle_seconds)
            idle = (processor_seconds(watcher) - before) / options.idle_seconds * 100
            yield ["The watcher on 1,000 repositories: MiB, all processes", mebibytes(watcher), "", "", 60]
            yield ["The same: % of a core when idle", idle, "", "", 0.2]
            yield ["The same while it answers a gate: MiB", mebibytes_while_answering(lab, watcher), "", "", ""]


def mebibytes_while_answering(lab, watcher):
    lab.guard("protect", "--yes", "--gate", "refuse")
    idle_processes = len(family(watcher))
    wait_for(lambda: lab.sh(COMMIT) and len(family(watcher)) > idle_processes, "the answerer")
    for _ in range(20):
        lab.sh(COMMIT)
    return mebibytes(watcher)


def answering(options):
    with scratch_lab() as lab:
        lab.protect(mode="revert")
        with lab.watching() as watcher:
            yield ["The watcher on one repository: MiB, all processes", mebibytes(watcher), "", "", ""]
            yield ["The same while it answers a gate", mebibytes_while_answering(lab, watcher), "", "", ""]


MEASURES = (
    gate, tracing, agent_hook, status_of_worktrees, status_of_journal, status_of_repositories, review,
    workspace_list, revert, planted_files, many_repositories, answering,
)  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=[measure.__name__ for measure in MEASURES])
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--idle-seconds", type=int, default=120)
    options = parser.parse_args()
    chosen = [measure for measure in MEASURES if measure.__name__ in (options.only or [measure.__name__])]
    rows = [found for measure in chosen for found in measure(options)]
    print_table(["guard; beside it", "guard, ms", "Beside it, ms", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
