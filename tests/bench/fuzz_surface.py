"""Fuzzes the readers of pointer files and the editors of config and exclude text. Needs atheris.

    python tests/bench/fuzz_surface.py config -max_total_time=60
    python tests/bench/fuzz_surface.py pointers -max_total_time=60

Further options go to libFuzzer. Keep what it finds as an example in tests/core/.
"""

import functools
import os
import sys
import tempfile

import atheris
from measure import scratch_lab

with atheris.instrument_imports(include=["guard"]):
    from guard.core.config import editing as config_text
    from guard.core.model.snapshot import Repo, Snapshot
    from guard.core.rules import patterns
    from guard.core.syntax.keys import by_key
    from guard.git.facts import RepoFacts
    from guard.git.locate import locate
    from guard.git.places import Places
    from guard.git.run import parse_config
    from guard.git.scan import capture_for_approval, capture_for_inspection

# Git parses in another process, where coverage cannot guide the search. So half of all bytes stand for these.
CONFIG_WORDS = (
    b'[a]|[b]\n|[a "x"]\n|[a.X]|[a "|"]|[include]\npath=p\n|\xef\xbb\xbf|[a.]|[.a]|[a "k\0"]|[a "\0"]|'
    b'k=1\n|j=2\n|k\n|k=|\n|\n|\r\n|\r|\\\n|\\|"|#| |\t|\0'
).split(b"|")
POINTER_WORDS = b"gitdir: |../|..|/|./|x/../|.git|worktrees/|app-task|app|\n|\r| |\0".split(b"|")


def spelled(data, words):
    return b"".join(words[byte % len(words)] if byte >= 128 else bytes([byte]) for byte in data)


def edit_config(data):
    choice, (source, _, onto) = data[:1] or b"\0", spelled(data[1:], CONFIG_WORDS).partition(b"|")
    restored = patterns.transplant_excludes(source, onto)
    assert patterns.exclude_patterns(restored) == patterns.exclude_patterns(source)

    source, onto = (t if parse_config(t) is not None else config_text.salvage(t, parse_config) for t in (source, onto))
    theirs, ours = by_key(parse_config(source)), by_key(parse_config(onto))
    keys = {key for number, key in enumerate(sorted({*theirs, *ours})) if choice[0] >> number % 8 & 1}
    result = parse_config(config_text.transplant_keys(keys, source, onto, parse_config))
    wanted = {k: v for k, v in ours.items() if k not in keys} | {k: v for k, v in theirs.items() if k in keys}
    assert result is not None and by_key(result) == wanted, (keys, source, onto)
    added = (("x.y", "z"),)
    assert parse_config(config_text.with_items(onto, added)) == (*parse_config(onto), *added), onto


def read_pointers(lab, approved, data):
    """Where guard sees no fault, git must find this repository from the worktree."""
    admin = lab.git_dir / "worktrees/app-task"
    path = (lab.worktree / ".git", admin / "commondir", admin / "gitdir")[sum(data[:1]) % 3]
    right = path.read_bytes()
    # Most texts are plainly wrong. The ones that matter are nearly right.
    start = sum(data[1:2]) % (len(right) + 1)
    middle = spelled(data[3:], [*POINTER_WORDS, bytes(lab.git_dir), bytes(lab.top)])
    path.write_bytes(right[:start] + middle + right[start + max(0, sum(data[2:3]) - 128) :])
    try:
        locate(str(lab.worktree))
        entries = capture_for_inspection(Places(facts_of(lab), approved)).entries
        faults = {os.path.join(lab.git_dir, name): e for name, e in entries.items() if e.role == "pointer"}
        assert all(name == str(path) and e.mend == right.decode() for name, e in faults.items() if e.mend is not None)
        if not faults:
            found = lab.sh("git rev-parse --path-format=absolute --git-common-dir", lab.worktree, status=None).stdout
            assert found == f"{lab.git_dir}\n", (path, path.read_bytes())
    finally:
        path.write_bytes(right)


def facts_of(lab):
    return RepoFacts(Repo(str(lab.git_dir), str(lab.main)), stored={}.__getitem__)


def main():
    if sys.argv[1:2] not in (["config"], ["pointers"]):
        sys.exit(__doc__)
    with scratch_lab() as lab:
        os.environ["HOME"] = str(lab.home)
        approved = capture_for_approval(Places(facts_of(lab), Snapshot({})))
        target = edit_config if sys.argv[1] == "config" else functools.partial(read_pointers, lab, approved)
        crashes = f"-artifact_prefix={tempfile.gettempdir()}/"
        length = f"-max_len={40 if target is edit_config else 7}"
        atheris.Setup([sys.argv[0], "-seed=1", length, "-len_control=0", crashes, *sys.argv[2:]], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
