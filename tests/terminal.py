"""A person's interactive shell, on a terminal of its own."""

import os
import re
import select
import time

from lab import PATIENCE

PROMPT = r"\[status (\d+)\] $"


class Terminal:
    """`answers` counts the questions that were answered here."""

    def __init__(self, lab, cwd=None, env=None):
        self._screen, theirs = os.openpty()
        self.path, self.answers = os.ttyname(theirs), 0
        variables = {"TERM": "dumb", "PS1": "[status $?] ", "HISTFILE": os.devnull, **(env or {})}
        # The first terminal that a session leader opens becomes its controlling one.
        argv = ["sh", "-c", f'exec bash --norc -i 0<>"{self.path}" 1>&0 2>&0']
        self.shell = lab.start(argv, cwd, variables, pass_fds=[theirs])
        os.close(theirs)
        self.expect(PROMPT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._screen)
        self.shell.kill()
        self.shell.wait()

    def send(self, keys):
        os.write(self._screen, keys.encode())

    def expect(self, pattern):
        """Returns what is shown up to there."""
        shown = ""
        while not re.search(pattern, shown):
            assert select.select([self._screen], [], [], PATIENCE * 2)[0], f"stuck at:\n{shown}"
            shown += os.read(self._screen, 65536).decode(errors="replace")
        return shown.replace("\r\n", "\n")

    def type(self, line, *, status=0, answer=None):
        """Runs a line, and returns what it showed. `answer` is a question's pattern, and what to say to it."""
        self.send(f"{line}\n")
        shown = self.expect(f"{PROMPT}|{answer[0]}" if answer else PROMPT)
        while not (prompt := re.search(PROMPT, shown)):
            self.answers += 1
            self.send(f"{answer[1]}\n")
            shown += self.expect(f"{PROMPT}|{answer[0]}")
        assert status in (None, int(prompt[1])) and "Traceback" not in shown, shown
        return shown

    def vim(self, path, keys):
        """Edits a file in the real vim, with the settings that it has when nobody has changed any."""
        self.send(f"TERM=vt100 vim -N -u NONE -i NONE --cmd 'set shortmess+=A' -c 'echo 6*7.\"!\"' {path}\n")
        self.expect("42!|Press ENTER")
        self.send(f"{keys}\x1b:wq\n")
        self.expect(PROMPT)

    def leave_for(self, seconds):
        """Makes the terminal look as if nobody had used it for so long."""
        os.utime(self.path, (time.time() - seconds,) * 2)
