"""A config write of which a part is computed. It is judged only if that part cannot change the verdict."""

import glob
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from guard.agents.shell.command import UNFORESEEN, UNFORESEEN_WORD
from guard.core.config.keys import Values, key_shape, split_key
from guard.core.rules.config_risks import is_note
from guard.core.rules.config_routine import ROUTINE, ROUTINE_IN_GLOBAL_CONFIG, ROUTINE_IN_NEW_SUBMODULE

Keys = Mapping[str, Values]

_BOOLEANS = ("true", "yes", "on", "1", "false", "no", "off", "0")
_LONGEST_PATTERN = 2000


def with_stand_ins(changes: Keys, approved: Keys, in_force: Keys, *, in_submodule: bool) -> dict[str, Values]:
    """The changes as the rules are to see them. Empty if they might come out harmless in a way that cannot be shown."""
    settled = {}
    for key, values in changes.items():
        computed = [value for value in values if value and UNFORESEEN in value]
        usual = approved.get(key, ())
        if not computed and UNFORESEEN not in key:
            settled[key] = values
        elif len(usual) == len(values) and all(_may_be(new, [old]) for new, old in zip(values, usual, strict=True)):
            settled[key] = usual
        elif _rules_read_the_value(key, in_submodule) or _may_be_harmless(key, computed, (approved, in_force)):
            return {}
        else:
            settled[_stand_in(key)] = tuple(value and _stand_in(value) for value in values)
    return settled


def _stand_in(text: str) -> str:
    return text.replace(UNFORESEEN, UNFORESEEN_WORD)


def _may_be(text: str | None, candidates: Iterable[str | None]) -> bool:
    if len(text or "") > _LONGEST_PATTERN:
        return True
    pattern = glob.escape(text or "").replace(UNFORESEEN, "*")
    return any(fnmatchcase(candidate or "", pattern) for candidate in candidates)


def _rules_read_the_value(key: str, in_submodule: bool) -> bool:
    """Whether some value that the key has never had could be routine."""
    shape = key_shape(key)
    if shape == "remote.*.url":
        return in_submodule  # where .gitmodules may name it
    tables = (ROUTINE, ROUTINE_IN_GLOBAL_CONFIG, ROUTINE_IN_NEW_SUBMODULE)
    # The approved hooks folder has endless spellings.
    return key == "core.hookspath" or is_note(key) or any(key in table or shape in table for table in tables)


def _may_be_harmless(key: str, computed: Sequence[str], known: Sequence[Keys]) -> bool:
    subsection = split_key(key)[1]
    if UNFORESEEN in key and (not subsection.strip(UNFORESEEN) or any(_may_be(key, keys) for keys in known)):
        return True
    harmless = [*_BOOLEANS, *(value for keys in known for value in keys.get(key, ()))]
    # A stand-in for an address's scheme would be taken for a helper program.
    return any(_may_be(value, harmless) or re.match(r"[^:\0]*+\0[^:]*+://", value) for value in computed)
