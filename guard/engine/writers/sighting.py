"""What the helper process tells the watcher, and what it is asked."""

import marshal
import zlib
from typing import Any, Literal, NamedTuple

from guard.engine.writers.process import Process

# keep: hold a lease on whatever file is at this path now. drop: no longer.
# echo: answer with an empty sighting, which shows that all earlier requests are done.
HelperRequest = Literal["keep", "drop", "echo"]

MAX_MESSAGE_BYTES = 200_000


class Sighting(NamedTuple):
    """A process that opened a leased file for writing, and what the file held before and after."""

    path: str
    time: float
    process: Process | None
    inode: int = 0
    before: bytes | None = None  # the file's content, where a lease allowed reading it
    after: bytes | None = None
    is_over: bool = False  # a lease is told twice: when it breaks, and once the file is closed again

    def encode(self) -> bytes:
        fields = self._replace(before=None) if self.is_over else self
        plain: list[Any] = [self.path, self.time, self.process and tuple(self.process), *fields[3:]]
        message = zlib.compress(marshal.dumps(plain), 1)
        is_too_large = len(message) > MAX_MESSAGE_BYTES and (self.before or self.after)
        return self._replace(before=None, after=None).encode() if is_too_large else message

    @classmethod
    def decode(cls, message: bytes) -> "Sighting":
        path, time, process, *rest = marshal.loads(zlib.decompress(message))
        return cls(path, time, process and Process(*process), *rest)
