"""What the fence costs: the same work plain, fenced, and under a supervisor that does nothing, taking turns.

It needs cargo, make, a C compiler and pytest.
"""

import argparse
import contextlib
import io
import subprocess
import sys
import tarfile

from measure import print_table, scratch_lab, side_by_side

from fenced import FENCE, rust_toolchain  # isort: skip
from watching import altered  # isort: skip

# The floor: the same calls are stopped, and each is let go without a look at it.
ANSWER_UNSEEN = """
from guard.fence import shortcut
shortcut.Shortcut.is_elsewhere = lambda *_: True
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
CONFIGURE = "for n in 1 2 3 4 5 6 7 8 9 10; do git config branch.task.description $(date +%N); done"
# The name, what is done untimed before each round, and the work.
LOADS = [
    ("`cargo build`", "rm -rf $TOP/rust/target", "cd $TOP/rust; cargo build -q --offline"),
    ("`make -j2`, 30 C files", "rm -f $TOP/c/*.o", "make -s -j2 -C $TOP/c"),
    ("320 tests under pytest", ":", f"cd $TOP/suite; {sys.executable} -m pytest -q -p no:xdist"),
    ("Unpacking 5,000 small files", "rm -rf $TOP/out; mkdir $TOP/out", "tar -xf $TOP/small.tar -C $TOP/out"),
    ("Commit and first `push -u`", "git switch -qc b$(date +%N)", f"{COMMIT} -u origin HEAD"),
]
WORKTREES = 500


def pack(path, files):
    with tarfile.open(path, "w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))


def prepare(lab):
    for folder in ("suite", "c", "rust/src"):
        (lab.top / folder).mkdir(parents=True)
    (lab.top / "suite/test_it.py").write_text(TESTS)
    pack(lab.top / "small.tar", {f"d{n // 50}/f{n}": f"line {n}\n" * 100 for n in range(5000)})
    for n in range(30):
        functions = (f'int f{n}_{k}(int a) {{ return printf("%d", a * {k}); }}\n' for k in range(20))
        (lab.top / f"c/f{n}.c").write_text("#include <stdio.h>\n" + "".join(functions))
    (lab.top / "c/Makefile").write_text(f"CFLAGS = -O2\nall: {' '.join(f'f{n}.o' for n in range(30))}\n")
    (lab.top / "rust/Cargo.toml").write_text('[package]\nname = "work"\nversion = "0.1.0"\n')
    types = "".join(f"#[derive(Debug, Default, Clone)] pub struct S{n}(Vec<[u8; {n % 30}]>);\n" for n in range(60))
    uses = "".join(f'println!("{{:?}}", S{n}::default().clone());' for n in range(60))
    (lab.top / "rust/src/main.rs").write_text(f"#![allow(dead_code)]\n{types}fn main() {{ {uses} }}")
    lab.env |= rust_toolchain()
    lab.guard("protect", "--yes")


def add_worktrees(lab):
    """As git writes them. Git itself reads all the others to add one."""
    for n in range(WORKTREES):
        checkout, admin = lab.top / f"many/w{n}", lab.git_dir / f"worktrees/w{n}"
        for folder in (checkout, admin):
            folder.mkdir(parents=True)
        (checkout / ".git").write_text(f"gitdir: {admin}\n")
        for name, text in {"gitdir": checkout / ".git", "commondir": "../..", "HEAD": f"ref: refs/heads/w{n}"}.items():
            (admin / name).write_text(f"{text}\n")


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
    plain, fenced, floor = ms["plain"], ms["fenced"], ms["floor"]
    return plain, fenced, floor, fenced / plain, fenced / floor


def configure_small_and_large(rounds):
    with scratch_lab() as small, scratch_lab() as large:
        add_worktrees(large)
        for lab in (small, large):
            lab.guard("protect", "--yes")
        with shell(small, *FENCE) as in_small, shell(large, *FENCE) as in_large:
            ms = side_by_side({"small": lambda: in_small(CONFIGURE), "large": lambda: in_large(CONFIGURE)}, rounds)
    return ms["small"] / 10, ms["large"] / 10, ms["large"] / ms["small"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the loads with this in their name")
    options = parser.parse_args()
    with scratch_lab() as lab, contextlib.ExitStack() as stack:
        prepare(lab)
        stack.enter_context(lab.watching())
        rows = []
        wrappers = {"plain": (), "fenced": FENCE, "floor": (*altered(ANSWER_UNSEEN), *FENCE)}
        shells = {name: stack.enter_context(shell(lab, *wrapper)) for name, wrapper in wrappers.items()}
        for name, before, work in (load for load in LOADS if options.only in load[0]):
            rows.append([name, *compare(shells, before, work, options.rounds)])
        assert not lab.incidents()
    print_table(["Median ms", "Plain", "Fenced", "Floor", "Fenced / plain", "Fenced / floor"], rows)
    if options.only in "git config":
        row = ["Fenced `git config`", *configure_small_and_large(options.rounds)]
        print_table(["Median ms", "1 worktree", f"{WORKTREES} worktrees", "Ratio"], [row])


if __name__ == "__main__":
    main()
