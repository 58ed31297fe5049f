"""The script that every call of the gate goes through. What it says when guard is gone needs no Python."""

import os
import shlex
import sys

from guard.core.model.baseline import Baseline
from guard.core.rules.gate import REFUSED_STATUS, VERDICT_FILE
from guard.core.text.redact import escape
from guard.core.text.shell import quote
from guard.engine.uninstalled import path_of_note
from guard.store.store import Store
from guard.system.ask_watcher import SOCKET_NAME
from guard.system.interpreter import PACKAGE_FOLDER, asking_arguments, python_command

_SCRIPT = """\
#!/bin/sh
# guard's check before commits and pushes. `guard unprotect` removes it.
python={python}
data={data}
state={state}
key={key}
mode={mode}
package={package}

give_up() {{
    printf 'guard: %s\\n' "$1" >&2
    [ "$mode" = warn ] && exit 0
    printf '%s\\n' "$2" "An agent should stop here, and ask the user." >&2
    exit 1
}}
passed() {{
    [ -z "$stamp" ] || echo "$process" 2>/dev/null >"$stamp"
    exit 0
}}
# A sandbox gives each git the same pid, and a hook manager may stand between git and this script.
find_calling_git() {{
    process=$1 pid=$1
    for _ in 1 2 3 4; do
        [ -r "/proc/$pid/stat" ] && read -r stat <"/proc/$pid/stat" || break
        set -- "$1" ${{stat##*) }}
        case $stat in *" (git) "*) process="$pid ${{21}}"; return ;; esac
        pid=$3
    done
}}

git_dir=${{GIT_DIR:-.git}}
[ -d "$git_dir" ] || git_dir=$(git rev-parse --git-dir)
find_calling_git "$2"

# One git process that makes a series of commits is checked at the first.
stamp=
if [ "$1" != pre-push ]; then
    for series in sequencer rebase-apply rebase-merge; do
        [ -d "$git_dir/$series" ] && stamp=$git_dir/$series/guard-verified
    done
    [ -f "$stamp" ] && IFS= read -r verified <"$stamp" && [ "$verified" = "$process" ] && exit 0
fi

# Git 2.54 runs the config hook, whose command becomes this script, and then the hook file, even after a refusal.
# The file's call repeats the verdict, so that nothing is asked twice and a refused push never reaches git-lfs.
verdict=$git_dir/{verdict}
if [ "$PPID" = "$2" ]; then
    event=$1
    trap 'status=$?; [ ! -e "$verdict" ] || rm -f "$verdict"; set -C
        echo "$status $event $process" 2>/dev/null >"$verdict"; exit $status' EXIT
elif [ -f "$verdict" ] && read -r status judged <"$verdict" && [ "$judged" = "$1 $process" ]; then
    rm -f "$verdict"
    exit "$status"
fi

if [ ! -e "$data" ] && ! {{ [ -x "$python" ] && [ -e "$package" ]; }}; then
    echo "guard: not checked, because neither guard nor its store is here, as in a container." >&2
    passed
fi
# `guard uninstall` cannot find a repository that was copied or moved. In its own place, no note lets the gate pass.
if [ -f {uninstalled} ] && ! [ "${{0%/*}}" -ef {own_git_dir} ]; then
    echo "guard: not checked, because guard was uninstalled. To silence this, empty .git/guard-gate." >&2
    passed
fi
reinstall="Install guard again, then run: guard install"
[ -x "$python" ] || give_up {no_python} "$reinstall"
[ -f "$data/baselines/{repo_id}.json" ] || give_up {no_baseline} {protect}
# The watcher can only say that all is well. In any other case the full check follows.
[ -S "$state/{socket}" ] && "$python" {asking} "$state" gate "${{0%/*}}" "$data" "$key" "$1" 2>/dev/null ||
    "$python" {arguments} "${{0%/*}}" "$data" "$state" "$key" "$mode" "$1"
case $? in
    0) passed ;;
    {refused}) exit 1 ;;
    *) give_up {no_guard} "$reinstall" ;;
esac
"""


def script_for(store: Store, baseline: Baseline) -> bytes:
    python, data = escape(sys.executable), escape(store.folders.data)
    words = {
        "python": sys.executable,
        "data": store.folders.data,
        "state": store.folders.state,
        "key": store.keys.keyring().current.fingerprint if store.keys.exist() else "",
        "mode": baseline.policy.gate,
        "package": PACKAGE_FOLDER,
        "uninstalled": path_of_note(store),
        "own_git_dir": baseline.repo.git_dir,
        "verdict": VERDICT_FILE,
        "no_python": f"cannot check this repository, because {python} is gone.",
        "no_guard": f"cannot check this repository, because guard does not start with {python}.",
        "no_baseline": f"cannot check this repository, because its baseline is not in {data}.",
        "protect": f"Review it and sign it afresh with: guard protect {quote(baseline.repo.path)}",
    }
    quoted = {name: shlex.quote(word) for name, word in words.items()}
    quoted |= {"arguments": shlex.join(python_command("guard.gate")[1:]), "asking": shlex.join(asking_arguments())}
    return os.fsencode(_SCRIPT.format(**quoted, socket=SOCKET_NAME, repo_id=baseline.repo.id, refused=REFUSED_STATUS))


def setting_in(script: bytes, name: str) -> str:
    """One of the values at the script's top, or "" if it is not as guard wrote it."""
    words = shlex.shlex(os.fsdecode(script), posix=True)
    words.whitespace_split = True
    try:
        return next((word.partition("=")[2] for word in words if word.startswith(name + "=")), "")
    except ValueError:
        return ""
