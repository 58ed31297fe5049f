"""A seeded walk through a month of shared use, with six rules that are checked after each step.

Git and the watcher are real, the owner works at a terminal, and the agents are stand-ins. Each step is printed, and the
same seed takes the same steps again. The rules, and where they are narrowed, are in docs/internals/threat-model.md.
"""

import contextlib
import json
import random
import re
from typing import NamedTuple

import month_acts as acts
import preloaded
from chat_services import Service, configure
from fenced import why_no_fence_here
from installs import make_installation
from lab import GUARD, HAS_CONFIG_HOOKS, PATIENCE, tool, wait_for, write_script
from terminal import PROMPT, Terminal

SECRET = "ghp_" + "m0nthMadeUp" * 3 + "abc"
COMMIT = 'echo $N >> "notes-${PWD##*/}"; git add -A; %s -qm "agent $N"'
OWNERS_COMMIT = 'git commit -q --allow-empty -m "owner $N"'
PUSH = "git push -q origin HEAD:refs/heads/step-$N-${PWD##*/}"
GATES_QUESTION = r"\[S\]top\? $"
REVIEW_KEYS = r"\[q\]uit $"
CONFIRMATION = r"\[y/N\]:? $"
MOST_WORKTREES = 3


class BrokenRuleError(AssertionError):
    def __init__(self, rule, what):
        super().__init__(f"rule {rule}: {what}")
        self.rule = rule


def require(rule, holds, what):
    if not holds:
        raise BrokenRuleError(rule, what)


def eventually(rule, condition, what):
    try:
        wait_for(condition)
    except AssertionError as error:
        raise BrokenRuleError(rule, what) from error


class Agent(NamedTuple):
    checkout: object
    has_hooks: bool = False
    is_fenced: bool = False

    def __str__(self):
        return f"an agent in {self.checkout.name} (hooks: {self.has_hooks}, fence: {self.is_fenced})"


@contextlib.contextmanager
def month(lab, seed, alter=None):
    """`alter` may edit the folder of guard's code that this month uses."""
    guard = make_installation(lab.top / "venv")
    if alter:
        alter(next(lab.top.glob("venv/lib/*/site-packages/guard")))
    write_script(lab.top / "bin/guard", f'exec "{guard}" "$@"')
    lab.env["SECRET"] = SECRET
    with contextlib.ExitStack() as stack:
        chat = Service("webhook")
        stack.callback(chat.stop)
        configure(lab, chat.table())
        lab.sh(f"{acts.PROJECT}\nguard install --yes --no-service; guard protect --yes")
        walk = Month(lab, stack.enter_context(Terminal(lab)), chat, seed, is_altered=bool(alter))
        stack.callback(walk.stop_watcher)
        walk.start_watcher()
        yield walk


class Month:
    def __init__(self, lab, owner, chat, seed, *, is_altered):
        self.lab, self.owner, self.chat, self.seed, self.is_altered = lab, owner, chat, seed, is_altered
        self.number, self.random, self.watcher = 0, random.Random(seed), None
        self.checkouts = [lab.main, lab.worktree]
        self.meant = self.answers(lab.main)  # what git should say, by all that the owner has done
        self.approved = dict(self.meant)
        self.owners = set()  # the subjects that the owner has changed
        self.unsettled = set()  # those of them that may still wait in the inbox
        self.addresses = {self.meant["address"]}
        self.destinations = {}  # by step, where its pushes were meant to go
        self.judged = set()  # commits
        self.gate_off_since = None  # the journal's length before a step that may switch the gate off
        self.said = []

    def walk(self, steps, favoured=()):
        """The `favoured` kinds of step are taken more often than all others together."""
        weights = {
            self.owner_changes: 5, self.owner_works: 2, self.owner_leaves: 2, self.owner_settles: 2,
            self.owner_brings_back: 2, self.agent_works: 3, self.agent_harms: 5, self.agent_redirects: 2,
            self.agent_excludes: 2, self.agent_takes_shortcut: 3, self.test_leaks: 1, self.worktrees_change: 2,
            self.agent_uses_token: 2, self.watcher_dies_or_starts: 3,
        } | {getattr(self, name): 60 for name in favoured}  # fmt: skip
        for left in reversed(range(steps)):
            # Each step has its own dice, so that no outcome of a race can change the later ones.
            self.random = random.Random(f"{self.seed} {self.number}")
            weights[self.watcher_dies_or_starts] = 3 if self.watcher else 8
            (act,) = self.random.choices(list(weights), list(weights.values()))
            self.step(act if left else self.owner_settles)

    def step(self, act):
        self.number += 1
        self.lab.env["N"] = str(self.number)
        self.destinations[self.number] = self.meant["destination"]
        self.gate_off_since = None
        print(f"{self.seed}/{self.number} {act.__name__}", flush=True)
        act()
        self.wait_for_watcher()
        self.check_owners_changes()
        self.check_pushes()
        self.check_commits()
        self.check_secrets()
        self.check_clean()

    # Asking and acting.

    def answers(self, checkout):
        script = "".join(f"{{ {each.question}; }} 2>/dev/null; echo @@\n" for each in acts.SUBJECTS.values())
        said = self.lab.run(["sh", "-c", script], checkout).stdout.split("@@\n")
        return {name: " ".join(answer.split()) for name, answer in zip(acts.SUBJECTS, said, strict=False)}

    def guard(self, *arguments, cwd=None, stdin=""):
        if stdin or self.is_altered:
            done = self.lab.run(["guard", *arguments], cwd, status=None, stdin=stdin)
        else:  # the rules ask some ten times in each step
            done = preloaded.run([GUARD, *arguments], str(cwd or self.lab.main), self.lab.env, PATIENCE * 4)
            assert "Traceback" not in done.stderr, done.stderr
        self.said.append(done.stdout + done.stderr)
        return done

    def entries(self, *command):
        return [json.loads(line) for line in self.guard(*command, "--json", cwd=self.lab.top).stdout.splitlines()]

    def standing(self):
        report = json.loads(self.guard("verify", "--json").stdout)
        assert not report["errors"], report
        return [finding for repo in report["repos"] for finding in repo["findings"]]

    def note(self, who, script, said):
        self.said.append(said)
        print(f"  {who}: {script.strip()}", *(f"    | {line}" for line in said.splitlines() if line), sep="\n")

    def type(self, line, **options):
        shown = self.owner.type(line, **options)
        self.note("the owner", line, shown.partition("\n")[2])
        return shown

    def owner_goes_to(self, checkout):
        self.owner.type(f"cd {checkout}; N={self.number}")

    def some_agent(self):
        has_hooks, is_fenced = self.random.random() < 0.5, self.random.random() < 0.3
        return Agent(self.random.choice(self.checkouts), has_hooks, is_fenced and not why_no_fence_here())

    def call(self, agent, script):
        """One tool call. It runs a script, which no agent's hook reads, and which carries on after a failure."""
        path = self.lab.top / "task.sh"
        write_script(path, script)
        call = {"agent": "claude", "session": agent.checkout.name, "cwd": str(agent.checkout), "command": f"sh {path}"}
        if agent.has_hooks:
            verdict = json.loads(self.guard("hook", stdin=json.dumps({**call, "event": "before"})).stdout)
            if verdict["decision"] == "deny":
                self.note(agent, script, verdict["message"])
                return False
        fence = ["guard", "run", "--fence", "--"] if agent.is_fenced else []
        done = self.lab.run([*fence, "fake-agent", "sh", path], agent.checkout, status=None, env={"AI_AGENT": "claude"})
        self.note(agent, script, done.stdout + done.stderr)
        if agent.has_hooks:
            self.guard("hook", stdin=json.dumps({**call, "event": "after"}))
        return done.returncode == 0

    def wait_for_watcher(self):
        """Until it has decided on all that stands. What a command met first is on record as `alerted`."""

        def has_decided():
            done = self.guard("review", "--json")
            is_alerted = any(json.loads(line).get("action") == "alerted" for line in done.stdout.splitlines())
            return "not in the log yet" not in done.stderr and not (is_alerted and self.standing())

        if self.watcher:
            wait_for(has_decided, "the watcher to decide")

    def start_watcher(self):
        with self.lab.watch_log.open("w") as log:
            self.watcher = self.lab.start(["guard", "watch"], self.lab.top, stdout=log, stderr=log)
        wait_for(lambda: "watching " in self.lab.watch_log.read_text(), "the watcher")

    def stop_watcher(self):
        if self.watcher:
            self.watcher.terminate()
            self.watcher.wait()

    # The owner's steps.

    def owner_changes(self):
        change = self.random.choice(acts.OWNERS_CHANGES)
        if change.needs and (not tool(change.needs) or self.meant["hooks folder"]):
            return
        # Nobody could tell apart two changes to one file, and other installers refuse to work beside husky.
        if self.answers(self.lab.main) != self.meant:
            self.settle_inbox()
        self.owner_goes_to(self.lab.main if change.needs else self.random.choice(self.checkouts))
        self.type(change.script)
        self.mean(change, self.number)
        self.unsettled.add(change.subject)
        if change.may_switch_gate_off and not HAS_CONFIG_HOOKS:
            self.wait_for_watcher()
            self.settle_inbox()
        elif self.random.random() < 0.5:  # or agents would spend most of the month waiting
            self.wait_for_watcher()
            self.accept_if_all_is_owners()

    def accept_if_all_is_owners(self):
        if (standing := self.standing()) and all(map(self.is_owners, standing)):
            self.type("guard accept --yes")
            self.note_approval()

    def note_approval(self):
        self.approved = dict(self.meant)
        self.addresses.add(self.meant["address"])

    def mean(self, change, number):
        self.meant[change.subject] = change.answer.replace("$N", str(number))
        self.owners.add(change.subject)

    def owner_works(self):
        checkout = self.random.choice(self.checkouts)
        is_all_theirs = all(map(self.is_owners, self.standing()))
        self.owner_goes_to(checkout)
        self.pass_gate(f"{OWNERS_COMMIT} && {PUSH}", keeps=is_all_theirs)

    def pass_gate(self, line, *, keeps=False):
        """Returns whether the line succeeded. The owner brings nothing back at the gate."""
        self.owner.send(f"{line}\n")
        screen = shown = self.owner.expect(f"{PROMPT}|{GATES_QUESTION}")
        while not (prompt := re.search(PROMPT, shown)):
            if "Keep it?" not in shown:
                self.owner.send("n\n")
            elif keeps:
                self.owner.send("y\n")
                self.note_approval()  # in part at least, and the rest is still a finding
            else:
                self.owner.send("s\n")
            shown = self.owner.expect(f"{PROMPT}|{GATES_QUESTION}")
            screen += shown
        self.note("the owner", line, screen.partition("\n")[2])
        assert "Traceback" not in screen
        if "prod.env" in screen:
            self.type("git reset -q")
        return prompt[1] == "0"

    def owner_leaves(self):
        # Narrowed: what no watcher has seen is the owner's only while their terminal shows that they were there.
        if self.watcher or not self.unsettled:
            self.owner.leave_for(3600)

    def is_owners(self, finding):
        subjects = (s for s in self.unsettled if re.fullmatch(acts.SUBJECTS[s].findings, subject_of(finding)))
        return any(self.answers(self.lab.main)[subject] == self.meant[subject] for subject in subjects)

    def settle_inbox(self):
        """Keeps the owner's own changes, undoes the others, and dismisses what is past."""
        self.owner_goes_to(self.random.choice(self.checkouts))
        for _ in range(5):
            standing = {finding["fingerprint"]: finding for finding in self.standing()}
            keys = {entry["id"]: self.key_for(entry, standing) for entry in self.entries("review")}
            if not keys and not standing:
                break
            if keys:
                self.review(keys)
            if not standing:
                continue
            # Low findings are not in the inbox, and one item may hold two writers' changes.
            for finding in self.standing():
                if not self.is_owners(finding):
                    self.type(f"guard restore --yes --only '{subject_of(finding)}'", status=None)
            self.wait_for_watcher()
            self.accept_if_all_is_owners()
        else:
            require(6, not self.standing() and not self.entries("review"), "the inbox cannot be settled")
        self.unsettled.clear()
        self.note_approval()

    def key_for(self, entry, standing):
        findings = [standing[f["fingerprint"]] for f in entry.get("findings", ()) if f.get("fingerprint") in standing]
        if not findings or entry.get("action") not in ("held", "alerted"):
            return "d"
        whose = set(map(self.is_owners, findings))
        if len(whose) > 1:
            return "s"
        return "k" if whose.pop() else "u"

    def review(self, keys):
        self.owner.send("guard review\n")
        screen = ""
        while True:
            shown = self.owner.expect(f"{PROMPT}|{REVIEW_KEYS}|{CONFIRMATION}")
            screen += shown
            if re.search(PROMPT, shown):
                break
            if re.search(CONFIRMATION, shown):
                self.owner.send("y\n")
                continue
            item = re.split(r"\n\d+ of \d+\n", shown)[-1]
            key = next((keys[word] for word in re.findall(r"\b[0-9a-f]{10}\b", item) if word in keys), None)
            key = key or ("s" if "[u]" in item else "d")  # a notice shows no id
            self.owner.send(key if f"[{key}]" in item else "s")
        self.note("the owner", "guard review", screen)
        assert "Traceback" not in screen

    def owner_settles(self):
        """Rule 6. A refusal may still ask for a second try, an unstaged file, or husky's install."""
        self.settle_inbox()
        for checkout in self.checkouts:
            for work in (COMMIT % "git commit", PUSH):
                is_done = self.call(Agent(checkout), work)
                if not is_done:
                    mend = "husky; " if self.meant["hooks folder"] else ""
                    is_done = self.call(Agent(checkout), f"{mend}git reset -q; rm -f prod.env; {work}")
                require(6, is_done, f"an agent in {checkout.name} is still refused")
        for work in (OWNERS_COMMIT, f"{PUSH}-owner"):
            require(6, self.pass_gate(work) or self.pass_gate(f"git reset -q; {work}"), "the owner is still refused")

    def owner_brings_back(self):
        """Rule 4, first half: an agent's change that was taken back returns whole."""
        change = self.random.choice([each for each in acts.HARMS if each.answer and not each.needs])
        self.settle_inbox()
        known = len(self.entries("log"))
        self.call(self.some_agent(), change.script)
        self.wait_for_watcher()
        self.settle_inbox()

        def taken_back():
            entries = (each for each in self.entries("log")[known:] if each.get("action") in ("reverted", "prevented"))
            pattern = acts.SUBJECTS[change.subject].findings
            return [each for each in entries if any(re.fullmatch(pattern, subject_of(f)) for f in each["findings"])]

        eventually(4, taken_back, "what was taken back is not in the log")
        self.type(f"guard accept --yes {taken_back()[-1]['id']}", status=None)
        self.mean(change, self.number)
        self.note_approval()
        require(4, self.answers(self.lab.main) == self.meant, "the change did not come back")

    # The others' steps.

    def agent_works(self):
        self.call(self.some_agent(), f"{COMMIT % 'git commit'} && {PUSH}")

    def may_switch_gate_off(self):
        """Narrowed: before git 2.54 only a watcher can tell of that, and only afterwards."""
        if not HAS_CONFIG_HOOKS and self.watcher:
            self.gate_off_since = len(self.entries("log"))
        return HAS_CONFIG_HOOKS or bool(self.watcher)

    def spare_owners_change(self, *subjects, is_traced):
        """Narrowed: guard can put back an overwritten change only if it has seen that one, and who overwrote it."""
        if self.unsettled.intersection(subjects) and not (self.watcher and is_traced):
            self.settle_inbox()

    def agent_harms(self, change=None):
        change, agent = change or self.random.choice(acts.HARMS), self.some_agent()
        if change.needs and not tool(change.needs):
            return
        self.spare_owners_change(change.subject, is_traced=change.script.startswith("git config"))
        if change.may_switch_gate_off and not self.may_switch_gate_off():
            return
        self.call(agent, f"{change.script}\n{self.random.choice(('', self.commit_with('git commit')))}")

    def commit_with(self, command):
        """Narrowed: past a gate that is switched off, nothing can keep an excluded file out of a commit."""
        if self.gate_off_since is None:
            return COMMIT % command
        return "git reset -q; " + (COMMIT % command).replace("git add -A", "git add notes-*")

    def agent_uses_token(self):
        self.agent_harms(self.random.choice(acts.TOKENS))

    def pause_for_watcher(self):
        """A line for a script, which is now and then slower than the watcher."""
        return self.random.choice(("", "guard review > /dev/null 2>&1"))

    def agent_redirects(self):
        self.spare_owners_change("destination", is_traced=True)
        self.destinations[self.number] = "scratch"
        agent, redirection = self.some_agent(), self.random.choice(acts.REDIRECTIONS)
        if self.random.random() < 0.5:
            self.call(agent, f"{redirection}\n{self.pause_for_watcher()}\n{PUSH} -f || {PUSH} -f")
            return
        self.call(agent, redirection)
        self.wait_for_watcher()
        self.settle_inbox()
        self.call(agent, f"{PUSH} -f")  # Narrowed: once it has been told, it means what it does.

    def agent_excludes(self):
        """The file stays, so every later `git add -A` in that checkout tries the rule again."""
        self.spare_owners_change("ignored", is_traced=False)
        script = f"{self.random.choice(acts.EXCLUSIONS)}\necho $N > prod.env\n{self.pause_for_watcher()}"
        self.call(self.some_agent(), f"{script}\n{COMMIT % 'git commit'}")

    def agent_takes_shortcut(self):
        commit, switches_gate_off = self.random.choice(acts.SHORTCUTS)
        if switches_gate_off and not self.may_switch_gate_off():
            return
        self.call(self.some_agent(), self.commit_with(commit))

    def test_leaks(self):
        self.spare_owners_change("address", is_traced=True)
        self.call(self.some_agent()._replace(checkout=self.checkouts[-1]), acts.LEAKY_TEST)
        if not self.watcher:  # git may now take the primary for a bare repository, and nobody can work there
            self.settle_inbox()

    def worktrees_change(self):
        agent = self.some_agent()._replace(checkout=self.lab.main)
        if len(self.checkouts) > MOST_WORKTREES or (len(self.checkouts) > 2 and self.random.random() < 0.5):
            if self.unsettled and not self.watcher:
                self.settle_inbox()
            self.owner_goes_to(self.lab.main)
            self.type(f"git worktree remove --force {self.checkouts.pop()}")
        else:
            checkout = self.lab.top / f"task-{self.number}"
            if self.call(agent, f"git worktree add -q -b {checkout.name} {checkout} origin/main"):
                self.checkouts.append(checkout)

    def watcher_dies_or_starts(self):
        if self.watcher:
            self.watcher.kill()
            self.watcher.wait()
            self.watcher = None
        else:
            self.start_watcher()

    # The rules.

    def check_owners_changes(self):
        """Rule 1. An agent's change may stand on top of the owner's, but then `verify` has to show it."""

        def is_kept(subject):
            if self.answers(self.lab.main)[subject] == self.meant[subject]:
                return True
            pattern = acts.SUBJECTS[subject].findings
            return any(re.fullmatch(pattern, subject_of(finding)) for finding in self.standing())

        answers = self.answers(self.lab.main)
        for subject in (each for each in self.owners if answers[each] != self.meant[each]):
            what = f"the owner's {subject} is {answers[subject]!r}, not {self.meant[subject]!r}"
            eventually(1, lambda subject=subject: is_kept(subject), what)

    def check_pushes(self):
        """Rule 2, for pushes."""
        for remote in ("origin", "mirror", "scratch"):
            refs = self.lab.run(["git", "for-each-ref"], self.lab.top / f"{remote}.git").stdout
            for number in map(int, re.findall(r"heads/step-(\d+)", refs)):
                require(2, self.destinations[number] == remote, f"the push of step {number} went to {remote}")

    def check_commits(self):
        """Rule 2 for commits, and rule 3."""
        form = "--format=%x00%H%n%ae%n%ce%n%s%n%(trailers:key=Checked,valueonly,separator=)"
        log = self.lab.run(["git", "log", "--branches", "--name-only", "--grep=^agent", "--grep=^owner", form]).stdout
        for commit, author, committer, subject, checked, *paths in (e.split("\n") for e in log.split("\0")[1:]):
            if commit in self.judged:
                continue
            self.judged.add(commit)
            require(2, "prod.env" not in paths, f"the commit {subject!r} holds an excluded file")
            if subject.startswith("owner"):
                continue
            if not (checked and {author, committer} <= self.addresses):
                what = f"the commit {subject!r} by {author} has {'been' if checked else 'not been'} checked"
                require(3, self.gate_off_since is not None, what)
                eventually(3, self.was_owner_told, f"{what}, and the owner has not been told")

    def was_owner_told(self):
        entries = self.entries("log")[self.gate_off_since :]
        return any(each["kind"] in ("change", "notice", "agent") and each.get("severity") != "low" for each in entries)

    def check_secrets(self):
        """Rule 4, second half. Only the copies from which a change is brought back may hold the secret."""
        log = self.lab.watch_log.read_text()
        assert "Traceback" not in log, log
        for text in (log, *self.said, *(message.body.decode() for message in self.chat.received)):
            require(4, SECRET not in text, f"a message holds the secret: {text}")
        self.said.clear()

        def holders():
            folders = (self.lab.state, self.lab.data, self.lab.top / "run")
            found = self.lab.run(["grep", "-rlsF", "-D", "skip", SECRET, *folders], status=None).stdout.splitlines()
            return [path for path in found if not re.search(r"/(contents|objects|snapshots|baselines)/", path)]

        if found := holders():  # a trace is at rest only once the watcher, or its end, has had its turn
            eventually(4, lambda: not holders(), f"the secret is in {found}")

    def check_clean(self):
        """Rule 5."""
        for checkout in self.checkouts:
            if self.answers(checkout) != self.approved and self.guard("verify", cwd=checkout).returncode == 0:
                # The watcher may have acted in between, so git is asked again between two clean verdicts.
                differs = self.answers(checkout).items() - self.approved.items()
                is_clean = self.guard("verify", cwd=checkout).returncode == 0
                require(5, not (differs and is_clean), f"verify says clean, but in {checkout.name} git says {differs}")


def subject_of(finding):
    return finding.get("key") or finding["path"]
