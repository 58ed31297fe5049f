"""Runs git so that nothing in a repository or in the caller's environment can steer it."""

import os
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from guard.core.config.editing import independent_parts, plain_listing
from guard.core.errors import GuardError
from guard.core.model.snapshot import digest_of
from guard.core.syntax.keys import Config
from guard.core.text.redact import safe_text

if TYPE_CHECKING:
    from subprocess import CompletedProcess

TIMEOUT_SECONDS = 20
_SEALED = {
    "GIT_DIR": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}


class GitError(GuardError):
    """Git could not be run, failed, or gave no answer."""


def run(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    *,
    stdin: bytes = b"",
    cwd: str = "/",
    timeout: float | None = TIMEOUT_SECONDS,
    accept: Sequence[int] = (0,),
) -> "CompletedProcess[bytes]":
    import subprocess  # a clean check runs no git

    # A relative folder on PATH would find a `git` planted in a working tree.
    path = os.pathsep.join(folder for folder in os.get_exec_path() if os.path.isabs(folder))
    try:
        done = subprocess.run(
            ["git", "--no-pager", *arguments],
            input=stdin,
            capture_output=True,
            cwd=cwd,
            env={**environment, "PATH": path},
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"`git {arguments[0]}` gave no answer in {timeout} s.", "Run: guard verify") from None
    except OSError as error:
        if error.filename == cwd:
            raise
        raise GitError(f"Cannot run git: {error.strerror}.", "Install git 2.39 or later on PATH.") from None
    if done.returncode not in accept:
        raise GitError(f"`git {arguments[0]}` failed: {safe_text(os.fsdecode(done.stderr).strip()[-400:])}")
    return done


def run_sealed(
    *arguments: str,
    stdin: bytes = b"",
    cwd: str = "/",
    accept: Sequence[int] = (0,),
    variables: Mapping[str, str] | None = None,
) -> "CompletedProcess[bytes]":
    """Run git with no repository and no config, but for what `variables` give it."""
    return run(arguments, {**_SEALED, **(variables or {})}, stdin=stdin, cwd=cwd, accept=accept)


def version() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(rb"\d+", run_sealed("version").stdout)[:2])


class _RecentConfigs:
    """A watcher meets the same few texts again and again. Bounded by their length."""

    _MAX_BYTES = 2 << 20
    _OVERHEAD_BYTES = 2048
    _MIN_COUNT = 4

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._parsed: dict[str, tuple[Config | None, int]] = {}
        self._bytes = 0

    def parse(self, text: bytes) -> Config | None:
        digest = digest_of(text)
        known = self._parsed.get(digest)
        config = known[0] if known else self._parse_by_parts(text)
        self._keep(digest, config, len(text))
        return config

    def _parse_by_parts(self, text: bytes) -> Config | None:
        # A large file changes a section at a time, so git reads only the parts that it has not read before.
        parts = independent_parts(text)
        configs = self._parse_together(parts) if len(parts) > 1 else None
        return _parse(text) if configs is None else tuple(chain.from_iterable(configs))

    def parse_ahead(self, texts: Iterable[bytes]) -> None:
        """Parse many small files in one git process, such as those of a submodule in every worktree."""
        # A file with an open last line can read differently once something follows it.
        self._parse_together([text for text in texts if text.endswith(b"\n")])

    def _parse_together(self, texts: Sequence[bytes]) -> list[Config] | None:
        """Parse the texts at once. Return None if one is broken, or has a key before any section."""
        digests = list(map(digest_of, texts))
        configs = {digest: known[0] for digest in digests if (known := self._parsed.get(digest))}
        unknown = {digest: text for digest, text in zip(digests, texts, strict=True) if digest not in configs}
        border = f"border-{os.urandom(8).hex()}"
        # The blank line ends a value that a last backslash would continue.
        config = _parse(b"".join(b"%b\n[%b]\nend\n" % (text, border.encode()) for text in unknown.values()))
        ends = [number for number, (key, _) in enumerate(config or ()) if key.startswith(border)]
        if config is None or len(ends) != len(unknown):
            return None
        configs |= {d: config[last + 1 : end] for d, last, end in zip(unknown, (-1, *ends), ends, strict=False)}
        for digest, text in zip(digests, texts, strict=True):
            self._keep(digest, configs[digest], len(text))
        return None if None in configs.values() else [configs[digest] or () for digest in digests]

    def _keep(self, digest: str, config: Config | None, length: int) -> None:
        with self._lock:
            self._bytes -= self._parsed.pop(digest, (None, 0))[1]
            self._parsed[digest] = config, length + self._OVERHEAD_BYTES
            self._bytes += length + self._OVERHEAD_BYTES
            while self._bytes > self._MAX_BYTES and len(self._parsed) > self._MIN_COUNT:
                self._bytes -= self._parsed.pop(next(iter(self._parsed)))[1]


def _parse(text: bytes) -> Config | None:
    if (listing := plain_listing(text)) is not None:
        return listed_config(listing)
    # Unlike a named file, standard input has its includes followed by default.
    done = run_sealed("config", "--file", "-", "--no-includes", "-z", "--list", stdin=text, accept=(0, 128))
    if done.returncode and b"bad config line" not in done.stderr:
        raise GitError(f"git could not read a config file: {safe_text(os.fsdecode(done.stderr).strip())}")
    return None if done.returncode else listed_config(done.stdout)


def listed_config(listing: bytes) -> Config:
    """What `git config -z` printed."""
    records = (record.partition("\n") for record in os.fsdecode(listing).split("\0")[:-1])
    return tuple((key, value if has_value else None) for key, has_value, value in records)


_recent = _RecentConfigs()
parse_config, parse_ahead = _recent.parse, _recent.parse_ahead
