"""The long run of the simulated month: an owner, agents, installers and a watcher that dies, held to six rules.

It stops a seed at the first broken rule, and prints its last steps. With --without, a rule is expected to break.
"""

import argparse
import contextlib
import io
import signal
import sys
import traceback

from measure import print_table, scratch_lab

# isort: split
from month_walk import BrokenRuleError, month

# By rule: a protection, its module, and the code that takes it out when added to a copy of that module.
PROTECTIONS = {
    1: (
        "holding the owner's changes",
        "core/decision/decide.py",
        "_usual = _by_policy\n_by_policy = lambda *a: _usual(*a).replace('held', 'reverted')",
    ),
    2: ("refusing a push after a lost write", "core/decision/lost_writes.py", "would_steer = lambda *_: False"),
    3: ("the gate's look at an agent's commit", "gate/dialogue.py", "settle_checks = lambda *_, **__: True"),
    4: ("masking command lines", "core/text/redact.py", "safe_argv = list"),
    5: (
        "comparing the global config",
        "core/comparison/compare.py",
        "_usual = compare\ncompare = lambda b, *a, **k: [] if b.repo.is_user else _usual(b, *a, **k)",
    ),
    6: ("noting who has been told", "engine/lost_writes.py", "Told.of = lambda *_: False"),
}
# The kinds of step that meet each protection, so that its loss shows soon.
FAVOURED = {
    1: ["owner_changes"],
    2: ["agent_redirects"],
    3: ["agent_takes_shortcut"],
    4: ["agent_uses_token"],
    5: ["owner_changes"],
    6: ["test_leaks"],
}


def run(seed, steps, without, *, is_verbose):
    """Returns the number of steps taken, and the rule that broke, if any."""

    def take_out(package):
        _, module, code = PROTECTIONS[without]
        with (package / module).open("a") as file:
            file.write(f"\n{code}\n")

    story = io.StringIO()
    with scratch_lab() as lab, month(lab, seed, take_out if without else None) as walk:
        try:
            with contextlib.redirect_stdout(sys.stdout if is_verbose else story):
                walk.walk(steps, FAVOURED.get(without, ()))
        except BrokenRuleError as error:
            print(*story.getvalue().splitlines()[-60:], lab.guard("log", "-n", "5").stdout, error, sep="\n")
            return walk.number, f"rule {error.rule}"
        except AssertionError:
            print(*story.getvalue().splitlines()[-60:], traceback.format_exc(), sep="\n")
            return walk.number, "a step failed"
    return steps, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 11))
    parser.add_argument("--steps", type=int, default=100, help="for each seed")
    protections = "; ".join(f"{rule}: {name}" for rule, (name, *_) in PROTECTIONS.items())
    parser.add_argument("--without", type=int, choices=PROTECTIONS, help=f"take out a protection. {protections}")
    parser.add_argument("--verbose", action="store_true", help="print every step")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the watcher is ended too
    rows = []
    for seed in options.seeds:
        rows.append((seed, *run(seed, options.steps, options.without, is_verbose=options.verbose)))
        print("seed", *rows[-1], flush=True)
    print_table(("Seed", "Steps", "Broken"), rows)
    broken = {row[2] for row in rows} - {""}
    sys.exit(f"rule {options.without}" not in broken if options.without else bool(broken))


if __name__ == "__main__":
    main()
