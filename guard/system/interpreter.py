"""How anything that guard installs or starts calls guard."""

import os
import site
import sys

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_command(module: str = "guard") -> list[str]:
    """Isolated, so that neither a `guard/` folder in a worktree nor a variable can stand in for guard."""
    user_site = site.getusersitepackages()
    if os.path.dirname(PACKAGE_FOLDER) != user_site:
        return [sys.executable, "-I", "-m", module]
    # Isolation also hides the folder of `pip install --user`.
    code = f"import runpy, sys; sys.path.insert(1, {user_site!a}); runpy.run_module({module!r}, run_name='__main__')"
    return [sys.executable, "-I", "-c", code]


def interpreter_folders() -> list[str]:
    """What has to stay for `python_command` to go on working."""
    return [os.path.realpath(os.path.dirname(sys.executable)), os.path.realpath(sys.executable)]


def asking_arguments() -> list[str]:
    """Return Python's arguments for the client that asks the watcher. `-S` spares it the search for packages."""
    return ["-I", "-S", f"{PACKAGE_FOLDER}/system/ask_watcher.py"]
