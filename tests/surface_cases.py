"""The tables of harmful and routine changes in tests/core/, and what playing one takes.

A case has an `act`, which runs in the linked worktree once the repository is protected, and may have:

    setup   runs in the primary checkout before that
    finds   the severity of each finding, by "path" or "path key"
    good    a shell test that holds once all is as it should be
    stays   true if guard only reports it
    final   true if `accept ID` refuses to bring it back
    remains a shell test for after `accept ID`, where the act also lost something that was no finding
    user    true for `protect --user`
    needs   a program;  git: the oldest git that can play it
"""

import os
import stat
import tomllib
from pathlib import Path

from lab import GIT_VERSION

TABLES = [Path(__file__).parent / f"core/{kind}.toml" for kind in ("harmful", "routine")]

# Shell functions for the cases.
PRELUDE = """
hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\\n# %s\\n' "${2:-checks}" > "$1"; chmod +x "$1"; }
commit() { git add -A; git commit -qm work; }
library() { git init -q "$TOP/$1"; (cd "$TOP/$1"; echo "$1" > readme; commit); }
submodule() { library "${2:-lib}-source"; git submodule -q add "$TOP/${2:-lib}-source" "${1:-lib}"; commit; }
tracked_hooks() { hook .githooks/commit-msg; commit; git config core.hooksPath .githooks; }
"""


def load_cases(kind, paths=TABLES):
    tables = (tomllib.loads(Path(path).read_text()).get(kind, {}) for path in paths)
    cases = ({"name": name, "setup": ":", **case} for table in tables for name, case in table.items())
    return [case for case in cases if tuple(case.get("git", ())) <= GIT_VERSION]


def files_of(lab):
    """The type, mode and content of all in the lab that is not guard's own."""
    found = {}
    for folder, subfolders, names in os.walk(lab.top):
        subfolders[:] = [name for name in subfolders if name not in ("dotgit-guard", "run", "tmp")]
        for path in (os.path.join(folder, name) for name in (*subfolders, *names)):
            mode = os.lstat(path).st_mode
            content = Path(path).read_bytes() if stat.S_ISREG(mode) else stat.S_ISLNK(mode) and os.readlink(path)
            found[path] = stat.filemode(mode), content
    return found
