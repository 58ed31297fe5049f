"""Asks the watcher whether a commit, a push or an agent's call may pass without a word. Status 0 means yes.

Any other status sends the caller on to the full check. Gates and hooks run this file by its path, with `-I -S`, so it
imports only what is built into Python: even `os` and `socket` would double its time.
"""

import _socket
import marshal
import posix
import sys

SOCKET_NAME = "watcher.sock"
MAX_QUESTION_BYTES = 256 << 10
TAKEN, PASSES = b"taken\n", b"passes\n"

_SECONDS_TO_BE_TAKEN, _SECONDS_TO_ANSWER = 0.08, 1.0
_LONGEST_ADDRESS = 100


def installation() -> tuple[int, ...]:
    """Differs between two copies of guard, and after an upgrade."""
    info = posix.stat(__file__)
    return info.st_dev, info.st_ino, info.st_ctime_ns


def short_address(folder: str, folder_fd: int) -> str:
    """Return the socket's address, by way of /proc where a deep home folder passes the limit on its length."""
    path = f"{folder}/{SOCKET_NAME}"
    return path if len(path.encode(errors="replace")) < _LONGEST_ADDRESS else f"/proc/self/fd/{folder_fd}/{SOCKET_NAME}"


def ask(state_folder: str, *arguments: str) -> bool:
    given = sys.stdin.buffer.read(MAX_QUESTION_BYTES) if arguments[0] == "agent" else b""
    question = marshal.dumps((installation(), arguments, posix.getcwd(), posix.environ, given))
    if len(question) >= MAX_QUESTION_BYTES:
        return False
    line = _socket.socket(_socket.AF_UNIX)
    line.settimeout(_SECONDS_TO_BE_TAKEN)
    line.connect(short_address(state_folder, posix.open(state_folder, posix.O_RDONLY | posix.O_DIRECTORY)))
    line.sendall(question)
    line.shutdown(_socket.SHUT_WR)
    if line.recv(len(TAKEN)) != TAKEN:
        return False
    line.settimeout(_SECONDS_TO_ANSWER)
    return line.recv(len(PASSES) + 1) == PASSES


if __name__ == "__main__":
    try:
        posix._exit(0 if ask(*sys.argv[1:]) else 1)
    except OSError:
        posix._exit(1)
