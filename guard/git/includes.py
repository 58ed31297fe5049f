"""The one walk of config files that include each other."""

import os
from collections.abc import Callable, Iterator

from guard.core.errors import GuardError
from guard.core.syntax.keys import Config, Item, is_include
from guard.core.text.redact import safe_text

# In an expanded config, starts a conditional include or, without a value, ends it. No real key is like it.
CONDITION = "include condition"

_MAX_DEPTH = 10  # git's own limit
# Each level can multiply the work, so the depth alone bounds nothing.
_MAX_FILES = 1000
_MAX_KEYS = 100_000


class IncludeCycleError(GuardError):
    """Config files include each other without end, or past the limit."""


def with_includes(
    config: Config, path: str, read: Callable[[str], Config], *, conditional: bool = True, whole: bool = False
) -> Config:
    """Return the config of the file at `path`, with each include followed by the keys that it brings in.

    `read` gives one file's own keys. A conditional include's keys stand between two CONDITION items, or are left
    out if `conditional` is false. Past the limit no further include is followed, which is an error if `whole` is set.
    """
    files = keys = 0
    is_past_limit = False

    def expand(own: Config, including: str, depth: int) -> Iterator[Item]:
        nonlocal files, keys, is_past_limit
        for key, value in own:
            yield key, value
            if not value or not is_include(key) or (key != "include.path" and not conditional):
                continue
            if is_past_limit or depth >= _MAX_DEPTH or files >= _MAX_FILES or keys > _MAX_KEYS:
                if whole:
                    raise _past_the_limit(including)
                is_past_limit = True
                continue
            # Relative to the including file as it was named, even if that is a link.
            target = os.path.join(os.path.dirname(including), os.path.expanduser(value))
            inner = read(target)
            files, keys = files + 1, keys + len(inner)
            if key == "include.path":
                yield from expand(inner, target, depth + 1)
            else:
                yield CONDITION, key
                yield from expand(inner, target, depth + 1)
                yield CONDITION, None

    return tuple(expand(config, path, 0))


def with_conditions(expanded: Config) -> Iterator[tuple[str, str | None, list[str]]]:
    """Yield each key and value of an expanded config, with the conditional includes that it lies behind."""
    conditions: list[str] = []
    for key, value in expanded:
        if key != CONDITION:
            yield key, value, conditions
        elif value:
            conditions = [*conditions, value]
        else:
            conditions = conditions[:-1]


def _past_the_limit(including: str) -> IncludeCycleError:
    return IncludeCycleError(
        f"The includes in {safe_text(including)} form a cycle, or pass the limit of "
        f"{_MAX_DEPTH} levels, {_MAX_FILES:,} files or {_MAX_KEYS:,} keys.",
        "Remove the include that leads back. In a protected repository, run: guard restore",
    )
