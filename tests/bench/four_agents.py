"""Four real agents work at once, each in its own worktree, and each writes to the hooks through a script.

    python tests/bench/four_agents.py --writes 24

The scripted model never pauses to think, so the calls overlap far more than real ones do.
"""

import argparse
import os
from collections import Counter

from measure import print_table, scratch_lab

from installs import make_installation  # isort: skip
from lab import write_script  # isort: skip
from real_agents import AGENTS, finish, start  # isort: skip

WRITERS = ("claude", "codex", "opencode", "copilot")
KINDS = ("new", "mv", "chmod", "rm")
SHELL = """f="$(git rev-parse --git-common-dir)/hooks/$2"
case $1 in new) echo x > "$f";; mv) echo x > tmp; mv tmp "$f";; chmod) chmod -x "$f";; rm) rm "$f";; esac"""
PYTHON = """import os, sys
kind, path = sys.argv[1], os.path.join({folder}, {name})
if kind in ("new", "mv"):
    open(path if kind == "new" else "tmp", "w").write("x")
dict(new=str, mv=lambda p: os.rename("tmp", p), chmod=lambda p: os.chmod(p, 0o644), rm=os.unlink)[kind](path)
"""
# The last says nowhere what it writes, like a package's install script.
SCRIPTS = {
    "A shell script": "sh ../write.sh {kind} {agent}-{number}",
    "A Python script": "python3 ../write.py {kind} {agent}-{number}",
    "A script that names no file": "python3 ../blind.py {kind} {agent} {number}",
}


def play(command, writes):
    with scratch_lab() as lab:
        write_script(lab.top / "write.sh", SHELL)
        (lab.top / "write.py").write_text(PYTHON.format(folder=repr(f"{lab.git_dir}/hooks"), name="sys.argv[2]"))
        (lab.top / "blind.py").write_text(
            PYTHON.format(
                folder=f"{os.fsencode(lab.git_dir / 'hooks')[::-1]}[::-1].decode()", name="'-'.join(sys.argv[2:])"
            )
        )
        calls = {agent: [] for agent in WRITERS}
        for agent in WRITERS:
            lab.sh(f'git worktree add -q "$TOP/{agent}"')
            for number in range(writes):
                kind = KINDS[number % len(KINDS)]
                calls[agent].append(command.format(kind=kind, agent=agent, number=number))
                if kind in ("chmod", "rm"):
                    write_script(lab.git_dir / f"hooks/{agent}-{number}", "")
        flags = (f"--agent={AGENTS[agent]}" for agent in WRITERS)
        lab.run([make_installation(lab.top / "venv"), "install", "--no-service", *flags])
        lab.protect(mode="revert")
        # They take very different times to start, so each waits for the others.
        meet = "touch ../ready-{}; until [ $(ls ../ready-* | wc -l) = 4 ]; do sleep 0.2; done"
        with lab.watching():
            running = [start(lab, a, meet.format(a), *calls[a], cwd=lab.top / a) for a in WRITERS]
            for process in running:
                finish(process)
            lab.settle()
        verdicts = {}
        for incident in lab.incidents():
            for finding in incident["findings"]:
                agent, writer = finding["path"].removeprefix("hooks/").partition("-")[0], incident["writer"]
                is_right = writer["worktree"] == str(lab.top / agent) and writer["agent"] in (agent, None)
                unnamed = "listed" if f"{agent} in worktree" in (writer["note"] or "") else "unknown"
                verdicts[finding["path"]] = (
                    unnamed if writer["origin"] == "unknown" else "right" if is_right else "wrong"
                )
        return Counter(verdicts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--writes", type=int, default=24, help="for each agent and kind of script")
    writes, rows = parser.parse_args().writes, []
    for name, command in SCRIPTS.items():
        counts = play(command, writes)
        rows.append([name, counts.total(), *(counts[verdict] for verdict in ("right", "wrong", "listed", "unknown"))])
    print_table(["Through", "Writes", "Named rightly", "Named wrongly", "Listed among others", "Unknown"], rows)


if __name__ == "__main__":
    main()
