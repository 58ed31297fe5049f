"""Runs a guard command in a fork of a process that has already imported it. Imports are most of a short command's time.

The fork is a process of its own, with the caller's arguments, folder and environment, on pipes, in a new session with
no terminal. Each command has its own server, so a fork holds only those of guard's modules that a fresh start would.
What differs is its parent, and the name, command line and environment that other processes see for it.
"""

import atexit
import collections
import gc
import importlib
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time

# Commands import these as they need them.
LIBRARIES = (
    "cryptography.hazmat.primitives.ciphers.aead", "datetime", "difflib", "platformdirs", "psutil", "rich.console",
    "rich.table", "sqlite3", "tempfile", "tomllib",
)  # fmt: skip

_idle_servers = collections.defaultdict(list)


def run(argv, cwd, env, timeout):
    """Like `subprocess.run` with empty input and captured text. `argv` is guard's path, a command and its arguments."""
    idle = _idle_servers[argv[1]]
    try:
        server = idle.pop()
    except IndexError:
        server = Server(argv[1])
    done = server.run(argv, cwd, env, timeout)
    idle.append(server)  # not after an exception, which may have left an answer unread
    return done


class Server:
    """The tests' end of a process that has imported one command, and forks to run it for one caller at a time."""

    def __init__(self, command):
        self.socket, theirs = socket.socketpair()
        self.answers = self.socket.makefile()
        # Python sets its streams up once, by their kind, so the server has pipes as its forks will.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-I", __file__, command, str(theirs.fileno())],
                cwd="/",
                env={"LANG": "C.UTF-8", "HOME": os.devnull},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                **pipes,
            )
        atexit.register(self.stop)

    def stop(self):
        self.answers.close()
        self.socket.close()
        self.process.kill()
        self.process.communicate()

    def run(self, argv, cwd, env, timeout):
        (stdin, typed), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        os.close(typed)
        try:
            socket.send_fds(self.socket, [b"."], [stdin, stdout, stderr])
        finally:
            for theirs in (stdin, stdout, stderr):
                os.close(theirs)
        try:
            self.socket.sendall(json.dumps([argv, cwd, env]).encode() + b"\n")
            pid = self._read_number()
            try:
                texts = read_to_the_end([out, err], timeout)
            except BaseException:
                os.killpg(pid, signal.SIGKILL)
                raise
        finally:
            os.close(out)
            os.close(err)
        return subprocess.CompletedProcess(argv, self._read_number(), *texts)

    def _read_number(self):
        try:
            return int(self.answers.readline())
        except (ValueError, ConnectionError):
            raise AssertionError(f"guard could not be loaded:\n{self.process.stderr.read().decode()}") from None


def read_to_the_end(pipes, timeout):
    """Returns the text of each, with line ends as `subprocess` gives them."""
    deadline, received = time.monotonic() + timeout, {pipe: bytearray() for pipe in pipes}
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("guard", timeout)
            for ready, _ in selector.select(deadline - time.monotonic()):
                received[ready.fd] += (chunk := os.read(ready.fd, 65536))
                if not chunk:
                    selector.unregister(ready.fd)
    return [data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n") for data in received.values()]


def serve(connection):
    """Answers each request with the fork's id and then its exit status. Returns only in a fork, set up as asked."""
    with connection, connection.makefile() as requests:
        while streams := socket.recv_fds(connection, 1, 3)[1]:
            argv, cwd, env = json.loads(requests.readline())
            if not (pid := os.fork()):
                break
            for stream in streams:
                os.close(stream)
            connection.sendall(b"%d\n" % pid)
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        else:
            sys.exit()
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv[:] = argv


if __name__ == "__main__":
    from guard.cli.main import cli, main

    cli.get_command(None, sys.argv[1])
    for module in LIBRARIES:
        importlib.import_module(module)
    gc.freeze()  # or a fork's first collection would copy every page
    serve(socket.socket(fileno=int(sys.argv[2])))
    main()
