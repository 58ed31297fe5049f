"""Spells a PowerShell script as bash would, so that its plain commands can be judged. The rest is left unforeseen."""

import re

from guard.agents.shell.command import UNFORESEEN_WORD

_TOKEN = r"""(?sx)
    (?P<here_string> @' .*? (?: \n'@ | \Z ) | @" .*? (?: \n"@ | \Z ) )
  | (?P<nothing> <\# .*? (?: \#> | \Z ) | (?<!\S) \# [^\n]*+ | `\r?\n | \r | (?<![^\s;(]) & (?=[ ]++\S) )
  | (?P<literal> ' [^']*+ '? )
  | (?P<string> " (?: [^"`] | `. )* "? )
  | (?P<escaped> `. )
  | \$ (?i: env ) : (?P<variable> \w++ ) (?P<assignment> [ ]*+ = [ ]*+ )?
  | (?P<word> [\w.\\/-]++ )
"""
_COMMANDS = {
    "chdir": "cd",
    "git.exe": "git",
    "pop-location": "popd",
    "push-location": "pushd",
    "set-location": "cd",
    "sl": "cd",
    "write-host": "echo",
    "write-output": "echo",
}


def as_bash(script: str) -> str:
    return re.sub(_TOKEN, _spelled, script)


def _spelled(token: re.Match[str]) -> str:
    text = token[0]
    if token["nothing"]:
        return " "
    if token["here_string"] or token["escaped"]:
        return UNFORESEEN_WORD
    if token["string"]:
        return UNFORESEEN_WORD if re.search(r"[`$]", text) else text.replace("\\", "/")
    if token["variable"]:
        return f"export {token['variable']}=" if token["assignment"] else f"${token['variable']}"
    if token["word"]:
        return _COMMANDS.get(text.lower(), text.replace("\\", "/"))
    return text
