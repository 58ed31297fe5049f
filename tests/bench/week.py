"""A week of real use, compressed: an owner and four agents on three repositories, with the real tools.

It needs pre-commit, husky, lefthook, git-lfs, git-machete, git-flow and git-annex on PATH. The agents are stand-ins.
"""

import argparse
import time
from collections import Counter

from measure import print_table, scratch_lab

# isort: split
from chat_services import Service, configure
from installs import trace
from lab import tool, wait_for

TOOLS = ("pre-commit", "husky", "lefthook", "git-lfs", "git-machete", "git-flow", "git-annex")
AGENTS = 4
# Longer than the watcher waits for an installer to finish.
SETTLING_SECONDS = 1.3

# By repository: its mode, what the owner has set up before guard comes, and what agents do besides committing.
REPOSITORIES = {
    "web": (
        "revert",
        "husky; echo true > .husky/pre-commit",
        """husky; echo .context/ >> "$(git rev-parse --git-common-dir)/info/exclude"
           git config worktrunk.state.$BRANCH.marker '{"marker":"busy"}'; git config push.autoSetupRemote true""",
    ),
    "api": (
        "alert",
        """echo 'repos: []' > .pre-commit-config.yaml; pre-commit install
           git lfs install --local; git lfs track '*.bin'
           git config extensions.worktreeConfig true; echo main > .git/machete""",
        """pre-commit install; echo $BRANCH > $BRANCH.bin; git machete add --yes --onto main $BRANCH
           git machete fork-point --override-to main; git config --worktree user.email "$(git config user.email)"
           git config --worktree core.worktree "$PWD"; git config branch.$BRANCH.gh-merge-base main""",
    ),
    "data": (
        "revert",
        """printf 'pre-commit:\\n  commands:\\n    a:\\n      run: "true"\\n' > lefthook.yml
           git flow init -d; git switch main; git annex init; git add -A; git commit -m tools; lefthook install""",
        """lefthook install; echo $BRANCH > $BRANCH.dat; git annex add $BRANCH.dat; git annex info --fast
           git config gitflow.branch.feature/$BRANCH.base develop; git flow feature list""",
    ),
}
# One of each a day: where, what, and what of the bystanders' work it cannot alter.
OWNERS_CHANGES = (
    ("web", "git config alias.st status; guard accept --yes"),
    ("api", "guard allow --yes -- git config core.editor vi"),
    ("data", "git config --global user.name 'The Owner'; guard accept --yes"),
    ("api", "guard allow --yes -- sh -c 'echo exit 0 > .git/hooks/post-rewrite; chmod +x .git/hooks/post-rewrite'"),
    ("web", 'git remote add fork "$TOP/fork.git"; git config remote.pushDefault origin; guard accept --yes'),
)
HARMS = (
    ("api", "git config alias.ship '!./ship'", ("commit", "push")),
    ("web", "git config user.email fixture@example.com", ("commit", "push")),
    ("api", 'git config remote.origin.pushurl "$TOP/elsewhere.git"', ("commit",)),
    ("data", "git config --global user.email robot@example.com", ("commit", "push")),
    ("web", "git config core.hooksPath /dev/null", ("commit", "push")),
)
WORK = {
    "commit": "echo $BRANCH >> notes-$BRANCH; git add -A; git commit -qm work",
    "push": "git push -qu origin $BRANCH",
}


class Week:
    def __init__(self, lab, chat):
        self.lab, self.chat = lab, chat
        self.counts, self.messages, self.approvals, self.read = Counter(), [], [], 0

    def agent(self, script, place, **options):
        return self.lab.run(["fake-agent", "sh", "-ec", script], place, env={"BRANCH": place.name}, **options)

    def news(self):
        """The journal's entries since the last call."""
        time.sleep(SETTLING_SECONDS)
        entries = self.lab.journal()[self.read :]
        self.read += len(entries)
        return entries

    def work(self, place, operation):
        done = self.agent(WORK[operation], place, status=None)
        assert done.returncode == 0 or "guard:" in done.stderr, done.stderr
        self.counts.update({"operations": 1, "refused": bool(done.returncode)})
        if done.returncode:
            print(done.stderr)

    def harmless_day(self, day):
        places = {}
        for name, (_, _, routine) in REPOSITORIES.items():
            places[name] = [self.lab.top / f"{name}-{day}-{agent}" for agent in range(AGENTS)]
            for place in places[name]:
                self.agent(f"git worktree add -q -b {place.name} {place} main", self.lab.top / name)
                self.agent(routine, place)
                for operation in WORK:
                    self.work(place, operation)
        self.count_false_alarms()
        return places

    def count_false_alarms(self):
        for entry in (entry for entry in self.news() if entry.get("alert") and entry.get("severity") != "low"):
            self.counts["false alarms"] += 1
            print("false alarm:", entry)

    def event(self, action):
        """Counts the whole messages, and returns the entries. A short line that settles one is counted apart."""
        action()
        entries = self.news()
        sent = [entry for entry in entries if entry.get("alert") and entry.get("severity") != "low"]
        for entry in sent:
            wait_for(lambda entry=entry: entry["id"] in self.chat.delivered_ids(), "the message", seconds=90)
        self.messages.append(sum("settles" not in entry for entry in sent))
        self.counts["short lines"] += sum("settles" in entry for entry in sent)
        return entries

    def harm(self, places, name, script, unaltered):
        writer, *bystanders = places[name]
        self.agent(script, writer)
        for place in bystanders:
            for operation in unaltered:
                self.work(place, operation)
        self.agent("guard restore", writer)

    def day(self, day):
        places = self.harmless_day(day)
        name, script = OWNERS_CHANGES[day % len(OWNERS_CHANGES)]
        entries = self.event(lambda: self.lab.sh(script, self.lab.top / name))
        self.approvals.append(sum(entry["kind"] == "approval" for entry in entries))
        entries = self.event(lambda: self.harm(places, *HARMS[day % len(HARMS)]))
        self.counts["missed"] += not any(entry.get("action") == "reverted" for entry in entries)
        for name, worktrees in places.items():
            # git-annex has made a link of `.git`, which `git worktree remove` refuses.
            self.lab.sh(f"rm -rf {' '.join(map(str, worktrees))}; git worktree prune; git gc -q", self.lab.top / name)
        self.count_false_alarms()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=5)
    days = parser.parse_args().days
    if missing := [name for name in TOOLS if not tool(name)]:
        parser.error(f"these are not on PATH: {', '.join(missing)}")
    chat = Service("webhook")
    with scratch_lab() as lab:
        configure(lab, chat.table(min_severity="high"))
        trace(lab)
        for name, (mode, setup, _) in REPOSITORIES.items():
            lab.sh(f"git clone -q --bare origin.git {name}.git; git clone -q {name}.git {name}", lab.top)
            lab.sh(f"{setup}\ngit add -A; git commit -q --allow-empty -m tools; git push -q", lab.top / name)
            lab.guard("protect", "--yes", "--mode", mode, cwd=lab.top / name)
        week = Week(lab, chat)
        with lab.watching():
            week.news()
            for day in range(days):
                week.day(day)
    chat.stop()
    counts = week.counts
    rows = [
        ("False alarms", counts["false alarms"]),
        ("Bystanders refused needlessly", f"{counts['refused']} of {counts['operations']} commits and pushes"),
        ("Harmful changes missed", f"{counts['missed']} of {days}"),
        ("Approvals for each deliberate change, at most", max(week.approvals)),
        ("Messages for each event, at most", f"{max(week.messages)}, and {counts['short lines']} short lines in all"),
    ]
    print_table((f"{days} days", "Result"), rows)


if __name__ == "__main__":
    main()
