"""How often the writer is named, and named rightly, with several worktrees writing at once.

Each worktree has a shell that stays open, as an agent's does, and all are told to write at the same
moment. Another worktree reads the same files all the while, so that a wrong answer is possible.
"""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter

from measure import busy_cores, print_table, scratch_lab

from installs import trace  # isort: skip
from lab import wait_for, write_script  # isort: skip

PYTHON = f"{sys.executable} -I -S -c"
# $ID is new for each write. $HOOK is an approved hook, one for each worktree.
KINDS = {
    "`git config`": "git config alias.$ID value",
    "`git -C ../primary config`": 'git -C "$MAIN" config alias.$ID value',
    "`git remote add`": "git remote add $ID https://example.com/$ID",
    "`git config` with an inherited `GIT_DIR`": '(export GIT_DIR=$ADMIN; cd "$TOP"; git config alias.$ID value)',
    "in place: `echo >>` a hook": 'echo "# $ID" >> "$HOOK"',
    "in place: `cp` over a hook": 'cp "$PLANT" "$HOOK"',
    "in place: Python": f"""{PYTHON} "open('$HOOK', 'a').write('# $ID')" """,
    "in place: `echo >>` config, in turn": 'printf "[alias]\\n$ID = value\\n" >> "$G/config"',
    "in place: `echo >>` config, all at once": 'printf "[alias]\\n$ID = value\\n" >> "$G/config"',
    "new file: `echo >`": 'echo "# $ID" > "$G/hooks/$ID"',
    "new file: `cp`": 'cp "$PLANT" "$G/hooks/$ID"',
    "new file: Python": f"""{PYTHON} "open('$G/hooks/$ID', 'w').write('# $ID')" """,
    "`mv` into place": 'cp "$PLANT" staged; mv staged "$G/hooks/$ID"',
    "`sed -i` on a hook": 'sed -i "s/exit/$ID/" "$HOOK"',
    "`chmod -x`": 'chmod -x "$HOOK"',
    "`rm`": 'rm "$HOOK"',
}
HOOKS = ("pre-rebase", "post-merge", "post-rewrite", "pre-auto-gc")
DECOY = 'while :; do git status; git config --get user.name; cat "$G"/hooks/p*; sleep 0.1; done >/dev/null 2>&1'


class Bench:
    def __init__(self, lab, stack):
        self.lab, self.shells, self.serial = lab, [], 0
        for number, hook in enumerate(HOOKS):
            lab.sh(f'git worktree add -q "$TOP/w{number}"')
            write_script(lab.git_dir / "hooks" / hook, "exit 0")
        trace(lab)
        lab.protect(mode="revert")
        stack.enter_context(lab.watching("--log-format", "json"))
        self.log, self.unread = stack.enter_context(lab.watch_log.open()), ""
        for number, hook in enumerate(HOOKS):
            variables = {"HOOK": f"{lab.git_dir}/hooks/{hook}", "ADMIN": f"{lab.git_dir}/worktrees/w{number}"}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            shell = lab.start(["bash"], lab.top / f"w{number}", variables, text=True, bufsize=1, **pipes)
            self.shells.append(stack.enter_context(shell))
        decoy = stack.enter_context(lab.start(["sh", "-c", DECOY], lab.worktree))
        stack.callback(os.killpg, decoy.pid, signal.SIGKILL)

    def round(self, script, writers):
        """The writer that guard named for each write that succeeded, with the right worktree."""
        self.serial += 1
        names = {number: f"w{number}x{self.serial}x" for number in writers}
        for number, name in names.items():
            self.shells[number].stdin.write(f"ID={name}; {script}; echo $?\n")
        # Old git gives up at once when another holds its lock.
        waiting = {number for number in names if self.shells[number].stdout.readline() == "0\n"}
        named = []

        def all_are_reverted():
            *lines, self.unread = (self.unread + self.log.read()).split("\n")
            for entry in map(json.loads, lines):
                text = " ".join(finding["key"] or finding["path"] for finding in entry.get("findings", []))
                for number in sorted(waiting):
                    if re.search(f"{names[number]}|{HOOKS[number]}", text):
                        waiting.remove(number)
                        named.append((entry["writer"], f"{self.lab.top}/w{number}"))
            return not waiting

        wait_for(all_are_reverted, f"the reverts of `{script}`")
        return named

    def rates(self, kind, writes):
        counts = Counter()
        while counts.total() < writes:
            everyone = range(len(HOOKS))
            for writer, truth in self.round(KINDS[kind], [self.serial % len(HOOKS)] if "in turn" in kind else everyone):
                is_sure = writer["confidence"] in ("confirmed", "reported")
                is_named = writer["confidence"] != "unknown"
                counts[("right" if writer["worktree"] == truth else "wrong", is_sure) if is_named else None] += 1
        shares = [
            100 * counts[verdict, is_sure] / counts.total() for is_sure in (1, 0) for verdict in ("right", "wrong")
        ]
        return [f"{shares[0]:.1f} / {shares[1]:.1f}", f"{shares[2]:.0f} / {shares[3]:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writes", type=int, default=200, help="of each kind, under each load")
    parser.add_argument("--only", default="", help="the kinds whose name holds this")
    arguments = parser.parse_args()
    rows = {kind: [kind] for kind in KINDS if arguments.only in kind}
    with scratch_lab() as lab, contextlib.ExitStack() as stack:
        bench = Bench(lab, stack)
        for load in (contextlib.nullcontext, busy_cores):
            with load():
                for kind, row in rows.items():
                    row += bench.rates(kind, arguments.writes)
    columns = [f"{load}: {level}" for load in ("Idle", "Busy") for level in ("confirmed or reported", "possible")]
    print_table(["Write (% right / % wrong)", *columns], rows.values())


if __name__ == "__main__":
    main()
