"""What the fence costs: the same work in a plain shell and in a fenced one, taking turns. It needs npm and pytest."""

import argparse
import contextlib
import io
import json
import subprocess
import sys
import tarfile

from measure import print_table, scratch_lab, side_by_side

from fenced import FENCE  # isort: skip
from watching import altered  # isort: skip

# The floor: the same calls are stopped, and each is let go without a look at it.
ANSWER_UNSEEN = """
from guard.fence import succession, supervisor
supervisor.Supervisor._receive = lambda self: succession._let_everything_pass(self._listener)
"""

TESTS = """
import json, subprocess, pytest

@pytest.mark.parametrize("n", range(300))
def test_files(tmp_path, n):
    (tmp_path / "data.json").write_text(json.dumps(list(range(20 * n))))
    assert sum(json.loads((tmp_path / "data.json").read_text())) == sum(range(20 * n))

@pytest.mark.parametrize("n", range(20))
def test_programs(tmp_path, n):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
"""
COMMIT = "date +%N > file; git commit -qam work; git push -q"
# The name, what is done untimed before each round, the work, and the most that the fence may multiply it by.
LOADS = [
    ("Commit and push", ":", f"{COMMIT} origin HEAD", 1.1),
    ("Commit and first `push -u`", "git switch -qc b$(date +%N)", f"{COMMIT} -u origin HEAD", 1.1),
    ("320 tests under pytest", ":", f"cd $TOP/suite; {sys.executable} -m pytest -q -p no:xdist", 1.1),
    ("Offline `npm ci`, 200 packages", "rm -rf $TOP/js/node_modules", "cd $TOP/js; npm ci --offline --no-audit", 1.3),
    ("Unpacking 20,000 small files", "rm -rf $TOP/out; mkdir $TOP/out", "tar -xf $TOP/small.tar -C $TOP/out", 2.0),
]


def pack(path, files):
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def prepare(lab):
    for folder in ("suite", "js"):
        (lab.top / folder).mkdir()
    (lab.top / "suite/test_it.py").write_text(TESTS)
    pack(lab.top / "small.tar", {f"d{n // 50}/f{n}": f"line {n}\n" * 100 for n in range(20_000)})
    for n in range(200):
        files = {f"package/lib{k % 3}/m{k}.js": f"exports.f = () => {n} + {k};\n" * 150 for k in range(20)}
        files["package/package.json"] = json.dumps({"name": f"p{n}", "version": "1.0.0"})
        pack(lab.top / f"js/p{n}.tgz", files)
    dependencies = {f"p{n}": f"file:p{n}.tgz" for n in range(200)}
    (lab.top / "js/package.json").write_text(json.dumps({"dependencies": dependencies}))
    lab.sh("npm config set update-notifier false; npm install --offline --no-audit", lab.top / "js")
    lab.guard("protect", "--yes")


@contextlib.contextmanager
def shell(lab, *wrapper):
    """One shell for all rounds, as an agent has one fence for all its commands."""
    with lab.start([*wrapper, "sh"], lab.worktree, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(script):
            print(f"(set -e; {script}) </dev/null >/dev/null; echo $?", file=process.stdin, flush=True)
            assert process.stdout.readline() == "0\n", script

        yield run


def compare(shells, before, work, rounds):
    actions = {}
    for name, run in shells.items():
        actions |= {f"before {name}": lambda: shells["plain"](before), name: lambda run=run: run(work)}
    ms = side_by_side(actions, rounds)
    return ms["plain"], ms["fenced"], ms["fenced"] / ms["plain"], ms["floor"] / ms["plain"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, help="five times as many for the commits")
    parser.add_argument("--only", default="", help="the loads with this in their name")
    options = parser.parse_args()
    with scratch_lab() as lab, shell(lab) as plain, contextlib.ExitStack() as stack:
        prepare(lab)
        stack.enter_context(lab.watching())
        rows = []
        with shell(lab, *FENCE) as fenced, shell(lab, *altered(ANSWER_UNSEEN), *FENCE) as floor:
            shells = {"plain": plain, "fenced": fenced, "floor": floor}
            for name, before, work, most in (load for load in LOADS if options.only in load[0]):
                rounds = options.rounds * (5 if COMMIT in work else 1)
                rows.append([name, *compare(shells, before, work, rounds), most])
        starts = {flag: lambda flag=flag: plain(f"guard run {flag} true 2>&1") for flag in ("--no-fence", "--fence")}
        without, fenced = side_by_side(starts, options.rounds).values()
        rows.append(["Starting `guard run`, once", without, fenced, fenced / without, "", ""])
        assert not lab.incidents()
    print_table(["Median ms", "Plain", "Fenced", "Ratio", "Floor", "Target"], rows)


if __name__ == "__main__":
    main()
