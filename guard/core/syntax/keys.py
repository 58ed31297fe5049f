"""Git config as git parsed it: keys and values in file order."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cached_property

# None is a key written without a value, which git reads as true.
Value = str | None
Values = tuple[Value, ...]
Item = tuple[str, Value]
Config = tuple[Item, ...]

_TRUTH: dict[Value, bool] = {
    None: True, "true": True, "yes": True, "on": True, "1": True,
    "": False, "false": False, "no": False, "off": False, "0": False,
}  # fmt: skip
_INTEGER = r"\s*[-+]?(?:0x(?P<hex>[0-9a-f]+)|(?P<octal>0[0-7]*)|(?P<decimal>[1-9][0-9]{0,9}))(?P<unit>[kmg]?)"
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}

_MANY_ITEMS, _INDEXES_KEPT = 200, 4
# Git removes and re-adds these sections as it works, so their place in the file means nothing.
_WANDERING_SECTIONS = ("branch.", "submodule.", "lfs.", "maintenance.")

# In the git directory. The file's name sorts last, so it is written after the shims and removed before them.
DISPATCHER = "guard-hooks"
DISPATCHER_INCLUDE = f"{DISPATCHER}/use-this-folder.config"


def truth(value: Value) -> bool | None:
    """The boolean that git reads, or None if the value is not one. Any integer is one, and zero is false."""
    text = value and value.lower()
    if text is None or text in _TRUTH:
        return _TRUTH[text]
    found = re.fullmatch(_INTEGER, text, re.ASCII)
    if found is None:
        return None
    number = int(found["decimal"] or 0) or int(found["octal"] or "0", 8) or int(found["hex"] or "0", 16)
    return number != 0 if number * _UNITS[found["unit"]] < 1 << 31 else None


def is_only_a_boolean(value: Value) -> bool:
    """Whether it says no more than yes or no. Git takes 20 for true, but it may as well be a count."""
    return (value and value.lower()) in _TRUTH or truth(value) is False


def split_key(key: str) -> tuple[str, str, str]:
    """Section, subsection and name. Only the subsection can hold dots."""
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    return section, subsection, name


def key_shape(key: str) -> str:
    """Return a key with `*` for its subsection, as `remote.*.url` for `remote.origin.url`."""
    first, last = key.find("."), key.rfind(".")
    return f"{key[:first]}.*{key[last:]}" if first < last else key


def matches_any(text: str, globs: str) -> bool:
    """Whether a key, its shape or a word matches one of these globs, which spaces divide."""
    return any(fnmatchcase(text, glob) for glob in globs.split())


def by_key(config: Iterable[Item]) -> dict[str, Values]:
    items = tuple(config)
    single: dict[str, Values] = {key: (value,) for key, value in items}
    if len(single) == len(items):
        return single
    grouped: dict[str, list[Value]] = {}
    for key, value in items:
        grouped.setdefault(key, []).append(value)
    return {key: tuple(values) for key, values in grouped.items()}


class KeyIndex(dict[str, Values]):
    """A config's values by key. It is shared, and must not be changed."""

    @cached_property
    def url_keys(self) -> list[str]:
        return [key for key in self if key.endswith(".url") and key_shape(key) in ("remote.*.url", "submodule.*.url")]

    @cached_property
    def has_include(self) -> bool:
        return any(is_include(key) for key in self if key[:7] == "include")

    def keys_that_differ(self, other: Mapping[str, Values]) -> set[str]:
        return {key for key, values in other.items() if self.get(key) != values} | (self.keys() - other.keys())


# By the config's identity, which holds while the config itself is held here too.
_large_indexes: dict[int, tuple[Config, KeyIndex]] = {}


def index_of(config: Config) -> KeyIndex:
    """One revert asks many times about the same few configs, which may have thousands of keys."""
    if len(config) < _MANY_ITEMS:
        return KeyIndex(by_key(config))
    known = _large_indexes.pop(id(config), None) or (config, KeyIndex(by_key(config)))
    _large_indexes[id(config)] = known
    for oldest in list(_large_indexes)[:-_INDEXES_KEPT]:
        _large_indexes.pop(oldest, None)
    return known[1]


def is_include(key: str) -> bool:
    return key == "include.path" or (key.startswith("includeif.") and key.endswith(".path"))


def is_dispatcher_include(key: str, value: Value) -> bool:
    """Wherever the repository was when guard wrote it."""
    return is_include(key) and (value or "").endswith(f"/{DISPATCHER_INCLUDE}")


def chooses_hooks(key: str) -> bool:
    return key == "core.hookspath" or key.startswith("hook.")


def is_identity(key: str) -> bool:
    return key in ("user.name", "user.email") or key.startswith(("author.", "committer."))


def is_identity_or_signing(key: str) -> bool:
    signing = ("user.signingkey", "commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated", "push.gpgsign")
    return is_identity(key) or key in signing or key.startswith("gpg.")


def moved_includes(old: Config, new: Config) -> set[str]:
    """Includes that changed sides with a key which is otherwise untouched. The later setting wins."""
    if not (before := index_of(old)).has_include:
        return set()
    after = index_of(new)
    steady = {k for k in before if before[k] == after.get(k) and not k.startswith(_WANDERING_SECTIONS)}
    # The dispatcher's include sets one key, so all others may come after it.
    own = {key for key, value in old if is_dispatcher_include(key, value)}
    moved = _moved_among(steady - own, old, new)
    if own:
        moved |= own & _moved_among({k for k in steady if k == "core.hookspath" or is_include(k)}, old, new)
    return moved


def _moved_among(keys: set[str], old: Config, new: Config) -> set[str]:
    old_order, new_order = ([key for key, _ in config if key in keys] for config in (old, new))
    if old_order == new_order:
        return set()
    old_places, new_places = _include_places(old_order), _include_places(new_order)
    return {key for key, places in old_places.items() if places != new_places[key]}


def _include_places(order: list[str]) -> dict[str, list[int]]:
    # A sum of hashes stands for the keys so far, whatever their order, and keeps this linear.
    places: dict[str, list[int]] = {}
    keys_so_far = 0
    for key in order:
        if is_include(key):
            places.setdefault(key, []).append(keys_so_far)
        keys_so_far += hash(key)
    return places
