"""Feeds the hook mangled commands, then commands of a megabyte. It must answer each, and never fail.

python tests/bench/fuzz_judge.py --runs 20000
"""

import argparse
import json
import random
import resource
import sys
import time
import tomllib
from pathlib import Path

from measure import print_table, scratch_lab

from judging import as_its_user, furnish  # isort: skip

from guard.agents.before_call import note_of
from guard.agents.judge import Judge
from guard.agents.tool_call import AgentCall
from guard.store.store import Store

CALLS = tomllib.loads((Path(__file__).parents[1] / "agents/calls.toml").read_text())
SEEDS = [command for commands in CALLS.values() for command in commands]
PIECES = [*"\"'`$(){}[]<>|&;\\\n#*~=-/. \0é", "<<E\n", "\nE\n", "$(", "${", "&&", "--", "..", "$@", "elif ", "; do "]
WORDS = sorted({word for seed in SEEDS for word in seed.split()})
# What comes first, what is repeated, and what comes last.
LARGE = [
    ("cat > f <<'E'\n", "a line\n", "E\ngit commit -n"),
    ("cat > f <<E\n", "$x `y`\n", "E\n"),
    ("git commit -nm '", "x", "'"),
    ('echo "', "\\n", '"'),
    ("echo ", "a ", ""),
    ("", "a;", ""),
    ("", "a|", ""),
    ("", "a&&", "a"),
    ("", "$(", ""),
    ("", "(", ""),
    ("", "eval ", ""),
    ("", "env ", ""),
    ("x=1;", "x=$x$x;", ""),
    ("echo ", "{a,b}", ""),
    ("", "cat <<E ", ""),
    ("echo ", "/*/* ", ""),
    ("rm ", "../", ""),
    ("rm '", "a/", "'"),
    ("git commit -", "a", ""),
    ("", "git commit;", ""),
    ("", "git config pull.rebase true; make; git config pull.rebase false; make;", ""),
    ("", "git -C $MAIN checkout x;", ""),
    ("echo '", "#", "' >> $G/config"),
    ("echo '", "x\n", "' > $G/hooks/pre-commit"),
    ("printf '", "\\n", "'"),
    ("sed -i 's/", ".*", "//' $G/config"),
    ("", "cp -r $G x;", ""),
    ("x='", "a ", "'; for i in $x; do echo $x; done"),
    ("apply_patch <<'E'\n", "*** Add File: a\n+x\n", "E\n"),
    ("git config user.name ", "x", ""),
    ("git push ", "a@", ":"),
]


def mangled(rng):
    text = rng.choice(["; ", "\n", " | ", " && "]).join(rng.choices(SEEDS, k=rng.randint(1, 2)))
    for _ in range(rng.randint(1, 5)):
        start = rng.randint(0, len(text))
        text = (
            text[:start]
            + rng.choice(["", rng.choice(PIECES), f" {rng.choice(WORDS)} "])
            + text[start + rng.choice([0, 0, 1, 8]) :]
        )
    return text


def fuzz(lab, runs, seed):
    rng, failures, slowest = random.Random(seed), 0, 0
    with as_its_user(lab):
        for _ in range(runs):
            call, started = AgentCall("claude", "before", str(lab.worktree), mangled(rng)), time.perf_counter()
            try:
                judge = Judge(Store(), call, lab.env)
                if refusal := judge.refusal():
                    assert refusal.message.count("\n") == 1
                else:
                    note_of(call, judge)
            except Exception as error:
                failures += 1
                print(f"{error!r}: {call.command!r}")
            slowest = max(slowest, time.perf_counter() - started)
    print_table(["Mangled commands", "Failures", "Slowest, s"], [[runs, failures, slowest]])
    return failures


def timed(lab, command):
    """Through a new process, as an agent calls it."""
    body = {"cwd": str(lab.worktree), "tool_name": "Bash", "tool_input": {"command": command}}
    started, before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = lab.run([sys.executable, "-I", "-m", "guard.agents.hook", "claude"], stdin=json.dumps(body))
    processor = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return [done.stderr.strip() or ("refused" if done.stdout else "passes"), time.perf_counter() - started, processor]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with scratch_lab() as lab:
        failures = fuzz(furnish(lab), options.runs, options.seed)
        rows = [[repr(command), *timed(lab, command)] for command in ("ls", "git commit -m x", "git commit -n")]
        for first, unit, last in LARGE:
            rows.append([f"{first + unit * 2!r:.40}", *timed(lab, first + unit * (1_000_000 // len(unit)) + last)])
        print_table(["Command", "Answer", "Seconds", "Processor seconds"], rows)
    return bool(failures) or any(row[1] not in ("passes", "refused") for row in rows)


if __name__ == "__main__":
    sys.exit(main())
