"""Fuzzes the readers of git's traces and of agents' hook input. Arguments go to libFuzzer: -max_total_time=60."""

import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["guard"]):
    from guard.agents.hook import parse_call
    from guard.core.model.baseline import Baseline, Identity, Policy
    from guard.core.model.finding import Finding
    from guard.core.model.snapshot import Repo, Snapshot
    from guard.engine.writers.origin import Origins
    from guard.engine.writers.traces import parse_trace
    from guard.engine.writers.writers import Arrival, Evidence

NAME = "20260101T000000.000000Z-H00000000-P00000001"
EVENTS = [
    {"event": "start", "argv": ["git", "-C", "x", "config", "--file", "/r/.git/config", "a.b", "c"]},
    {"event": "cmd_ancestry", "ancestry": ["sh", "claude"]},
    {"event": "def_repo", "worktree": "/r"},
    {"event": "cmd_name", "name": "config"},
    {"event": "def_param", "param": "PWD", "value": "/r"},
    {"event": "def_param", "param": "GIT_DIR", "value": "/r/.git/worktrees/w"},
    {"event": "exit", "t_abs": 0.1, "code": 0},
]
SEEDS = [
    "\n".join(json.dumps(event, separators=(",", ":")) for event in EVENTS),
    "start git config a.b 'c'\ncmd_ancestry a <- b\nworktree /r\ncmd_name config (config)\n"
    "def_param scope:unknown PWD=/r\nexit elapsed:0.1 code:0\n",
    '{"hook_event_name":"PostToolUse","cwd":"/r","duration_ms":1,"tool_input":{"command":"x","edits":[{"content":""}]}}',
]
BASELINE = Baseline(Repo("/r/.git", "/r"), Identity(), Policy(), Snapshot({}))
FINDING = Finding("config", "a.b", "added", "high", "", None, ("c",))


def read(data):
    if call := parse_call(data):
        assert all(isinstance(field, str) for field in call[:5])
    if trace := parse_trace(NAME, data):
        origins = Origins(BASELINE, BASELINE.snapshot, None)
        evidence = Evidence(BASELINE.repo, BASELINE.snapshot, None, origins, [trace], [])
        writer = evidence.writer_of(FINDING, Arrival(0, 2e9, None))
        assert writer.describe().isprintable()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, corpus], read)
        atheris.Fuzz()
