"""What the gate, `guard verify` and tracing cost, beside one no-op pre-commit hook. It needs pre-commit on PATH."""

import argparse
import contextlib
import subprocess

from measure import print_table, scratch_lab, side_by_side

from installs import trace  # isort: skip
from lab import wait_for  # isort: skip

NO_OP = """repos:
- repo: local
  hooks: [{id: no-op, name: no-op, entry: "true", language: system, always_run: true}]
"""
COMMIT = ["git", "commit", "-q", "--allow-empty", "-m", "work"]


def runner(lab, argv):
    return lambda: subprocess.run(argv, cwd=lab.main, env=lab.env, capture_output=True, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    rounds = parser.parse_args().rounds
    with contextlib.ExitStack() as stack:
        plain, gated, managed, traced = (stack.enter_context(scratch_lab()) for _ in range(4))
        gated.guard("protect")
        (managed.main / ".pre-commit-config.yaml").write_text(NO_OP)
        managed.sh("git add -A; git commit -qm hooks; pre-commit install")
        actions = {"plain": runner(plain, COMMIT), "gate": runner(gated, COMMIT), "hook": runner(managed, COMMIT)}
        actions |= {"verify": runner(gated, ["guard", "verify"]), "run": runner(managed, ["pre-commit", "run"])}
        ms = side_by_side(actions, rounds)

        trace(traced)
        stack.enter_context(traced.watching())
        wait_for(lambda: not list((traced.state / "trace").iterdir()), "an empty spool")
        ms |= side_by_side({lab: runner(lab, ["git", "status"]) for lab in (plain, traced)}, rounds * 10)
    gate, hook = ms["gate"] - ms["plain"], ms["hook"] - ms["plain"]
    print_table(
        ["Median ms", "guard", "Beside it", "Ratio"],
        [
            ["Added to a commit; one no-op pre-commit hook", gate, hook, gate / hook],
            ["`guard verify`; `pre-commit run`", ms["verify"], ms["run"], ms["verify"] / ms["run"]],
            ["`git status` with tracing; without", ms[traced], ms[plain], ms[traced] / ms[plain]],
        ],
    )


if __name__ == "__main__":
    main()
