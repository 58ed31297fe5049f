"""What guard knows of hook managers: their switches, their settings files, and where their shims look for them."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from guard.core.rules.hooks import manager_of

# Each manager's switches, with the values that switch checks off. None stands for any but the empty one.
SWITCHES: dict[str, tuple[str, ...] | None] = {
    "HUSKY": ("0",),
    "HUSKY_SKIP_HOOKS": ("1", "true"),
    "LEFTHOOK": ("0", "false"),
    "LEFTHOOK_BIN": ("true", "/bin/true", "/usr/bin/true", ":", "echo"),
    "LEFTHOOK_CONFIG": None,
    "LEFTHOOK_EXCLUDE": None,
    "OVERCOMMIT_DISABLE": ("1",),
    "PREK_SKIP": None,
    "SKIP": None,
    "SKIP_SIMPLE_GIT_HOOKS": ("1",),
}
_SWITCHES_OF = {
    "husky": ("HUSKY",),
    "lefthook": ("LEFTHOOK", "LEFTHOOK_BIN", "LEFTHOOK_CONFIG", "LEFTHOOK_EXCLUDE"),
    "pre-commit": ("SKIP",),
    "prek": ("SKIP", "PREK_SKIP"),
}
# Their value lists checks by name. This is how the settings give a check such a name.
_NAMED_IN_SETTINGS = {
    "LEFTHOOK_EXCLUDE": r"(?<![\w-]){}(?![\w-])",
    "PREK_SKIP": r"(?<![\w-]){}(?![\w-])",
    "SKIP": r"""\b(id|alias)["']?\s*[:=]\s*["']?{}(?![\w.-])""",
}
# How a hand-written hook, one of husky's scripts, or the config hook that prek writes for git 2.54 calls a manager.
_CALLS = {
    "husky": rb"/husky\.sh\b",
    "lefthook": rb"\blefthook run\b",
    "pre-commit": rb"\bpre[-_]commit (run|hook-impl)\b",
    "prek": rb"\b(prek|PREK)['\"]? (run|hook-impl)\b",
}


def _lefthook_files(suffix: str) -> tuple[str, ...]:
    stems, extensions = ("lefthook", ".lefthook", ".config/lefthook"), ("yml", "yaml", "json", "jsonc", "toml")
    return tuple(f"{stem}{suffix}.{extension}" for stem in stems for extension in extensions)


# Paths start at the top of a checkout.
SETTINGS_FILES = {
    "lefthook": _lefthook_files(""),
    "pre-commit": (".pre-commit-config.yaml",),
    "prek": (".pre-commit-config.yaml", ".pre-commit-config.yml", "prek.toml"),
}
# These outrank the settings, and are meant to be ignored by version control.
OVERRIDE_FILES = {"lefthook": _lefthook_files("-local")}

# Lefthook's shim also tries the project's own packages, and then the tools that read these files.
LEFTHOOK_PACKAGES = ("node_modules/lefthook", "node_modules/@evilmartians", "node_modules/.bin/lefthook", ".pnp.cjs")
LEFTHOOK_MANIFESTS = (
    "go.mod", "Gemfile", "Package.swift", "Mintfile", "pyproject.toml", "composer.json", "mise.toml", ".mise.toml",
    ".config/mise.toml", ".tool-versions", "devbox.json",
)  # fmt: skip
_NAMES_ITS_SETTINGS = (
    rb"""\b(?:hook-impl|pre[-_]commit run|prek run)\b[^;&|#\n]*? (?:--config[= ]|-c )["']?([\w./-]+)"""
)
_PROGRAM_IN_SHIM = rb"""(?m)^\s*(?:INSTALL_PYTHON=|PREK=|elif )['"]?([^\n'"]*/[^\n'"]*?)['"]?(?: -h >.*)?$"""


def managers_called_by(code: bytes) -> set[str]:
    called = {manager for manager, call in _CALLS.items() if re.search(call, code)}
    return called | set(filter(None, [manager_of(code)]))


def settings_named_in(code: bytes) -> list[str]:
    """Return the settings files that hooks give to pre-commit or prek, as after `pre-commit install -c FILE`."""
    return [posixpath.normpath(name.decode()) for name in re.findall(_NAMES_ITS_SETTINGS, code)]


def extended_by(settings: str) -> list[str]:
    """Return the files that lefthook's settings extend, which may be patterns."""
    lists = re.findall(r"""(?ms)^[\s{"]*extends\b(.*?)(?=^\w|\]|\Z)""", re.sub(r"(#|// ).*", "", settings))
    named = re.findall(r"[\w./*-]+\.(?:ya?ml|jsonc?|toml)\b", "\n".join(lists))
    return list(filter(is_in_checkout, map(posixpath.normpath, named)))


def is_in_checkout(name: str) -> bool:
    return not name.startswith(("/", "../"))


def is_manager_override(path: str) -> bool:
    return any(path.endswith(f"/{name}") for names in OVERRIDE_FILES.values() for name in names)


def programs_named_in(shim: bytes) -> list[str]:
    """Return the paths at which a shim expects its manager, besides PATH."""
    return [path.decode(errors="surrogateescape") for path in re.findall(_PROGRAM_IN_SHIM, shim)]


def switches_set(variables: Mapping[str, str]) -> Iterator[str]:
    for name, values in SWITCHES.items():
        value = variables.get(name, "")
        if value and (values is None or value in values):
            yield name


def switches_husky_off(start_up_file: bytes) -> bool:
    """Whether husky's start-up file switches it off. An indented line is taken to be under a condition."""
    return re.search(rb"""(?m)^((export +)?HUSKY=["']?0\b|exit( +0)? *$)""", start_up_file) is not None


def switch_has_effect(name: str, value: str, managers: set[str], code: bytes, settings: str | None) -> bool:
    """Whether a switch that is set keeps any check from running, given the hooks' code and the managers' settings.

    `settings` is None where not all of them are known, and any name may then be a check's.
    """
    if not any(name in _SWITCHES_OF.get(manager, ()) for manager in managers):
        return re.search(rb"""(\$\{?|["'])%b\b""" % name.encode(), code) is not None
    if name not in _NAMED_IN_SETTINGS or settings is None or ("prek" in managers and "/" in value):
        return True
    # Prek takes a project's folder too, alone or before a check's name.
    listed = filter(None, (each.strip().rpartition(":")[2] for each in value.split(",")))
    return any(re.search(_NAMED_IN_SETTINGS[name].format(re.escape(each)), settings) for each in listed)
