"""The user's settings, checked so that each mistake names the key and what is allowed."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from guard.core.errors import UsageError
from guard.core.model.finding import SEVERITIES, Severity
from guard.core.text.redact import escape

ALERT_TYPES = ("slack", "discord", "mattermost", "teams", "webhook", "command", "desktop", "apprise")


class Destination(NamedTuple):
    """One place that alerts go to, as `config.toml` gives it."""

    type: str
    name: str = ""
    url: str = ""
    url_file: str = ""
    url_env: str = ""
    secret: str = ""
    secret_file: str = ""
    secret_env: str = ""
    command: tuple[str, ...] = ()
    timeout: float = 10
    min_severity: Severity = "low"
    repos: tuple[str, ...] = ()
    enabled: bool = True


class Settings(NamedTuple):
    """What `config.toml` says."""

    unattended_approval: bool = False
    agent_processes: tuple[str, ...] | None = None  # None keeps the built-in list
    leases: bool = True
    keep_days: float = 90
    keep_megabytes: float = 500
    allow_write: tuple[str, ...] = ()
    alerts: tuple[Destination, ...] = ()
    fence: bool = False


class SettingError(Exception):
    """The message completes the sentence "In the file, ..."."""


class _Allowed(NamedTuple):
    """The values that a setting takes, in words and as a test."""

    wording: str
    accepts: Callable[[Any], bool]


_SWITCH = _Allowed("true or false, without quotes", lambda v: isinstance(v, bool))
_TEXT = _Allowed("text in quotes, and not empty", lambda v: isinstance(v, str) and bool(v.strip()) and "\0" not in v)
_TEXTS = _Allowed('a list such as ["a", "b"]', lambda v: isinstance(v, list) and all(map(_TEXT.accepts, v)))
_ARGV = _Allowed(
    _TEXTS.wording, lambda v: isinstance(v, list) and all(isinstance(word, str) and "\0" not in word for word in v)
)
_AMOUNT = _Allowed(
    "a number above 0 and up to 1000000, without quotes", lambda v: type(v) in (int, float) and 0 < v <= 1_000_000
)
_SECONDS = _Allowed("a number of seconds above 0 and up to 300", lambda v: _AMOUNT.accepts(v) and v <= 300)


def _one_of(words: tuple[str, ...]) -> _Allowed:
    return _Allowed("one of " + ", ".join(words), lambda v: isinstance(v, str) and v.strip().lower() in words)


# The key in the file, the field of Settings, and what is allowed.
_KEYS: dict[str, tuple[str, _Allowed]] = {
    "unattended_approval": ("unattended_approval", _SWITCH),
    "agents.processes": ("agent_processes", _TEXTS),
    "watcher.leases": ("leases", _SWITCH),
    "store.keep_days": ("keep_days", _AMOUNT),
    "store.keep_megabytes": ("keep_megabytes", _AMOUNT),
    "run.allow_write": ("allow_write", _TEXTS),
    "run.fence": ("fence", _SWITCH),
}
KEY_OF_FIELD = {field: key for key, (field, _) in _KEYS.items()}
_EVERY_ALERT = {
    "type": _one_of(ALERT_TYPES),
    "name": _TEXT,
    "min_severity": _one_of(SEVERITIES),
    "repos": _TEXTS,
    "enabled": _SWITCH,
    "timeout": _SECONDS,
}
_PASTED = (
    (r".*\r.", "a carriage return as a line end"),
    # In a comment, these do no harm.
    (r"[^#]*[\xa0\u200b\u202f]", "a no-break or invisible space"),
    (r"[^#]*[\u2018\u2019\u201c\u201d]", "curly quotes"),
)
_URL_KEYS = ("url", "url_file", "url_env")
_SECRET_KEYS = ("secret", "secret_file", "secret_env")


def parse_settings(content: bytes, file: str) -> Settings:
    import tomllib  # slow to import, and the gate reads settings only when it refuses

    try:
        return _settings(_fold(tomllib.loads(content.decode("utf-8-sig"))))
    except UnicodeDecodeError:
        problem = "the text is not UTF-8; save it as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"the text is not valid TOML: {error}{_pasting_hint(content)}"
    except SettingError as error:
        problem = str(error)
    raise UsageError(f"In {file}, {escape(problem)}.", "Correct the file, then run the command again.")


def _pasting_hint(content: bytes) -> str:
    """Such characters look right in an editor, so the parser's own message would puzzle."""
    lines = content.decode("utf-8-sig").split("\n")
    for pattern, name in _PASTED:
        for number, line in enumerate(lines, 1):
            if re.match(pattern, line):
                return f"; line {number} has {name}"
    return ""


def _fold(table: Mapping[str, Any]) -> dict[str, Any]:
    """Letter case, and a hyphen for an underscore, make no difference to a key."""
    folded: dict[str, Any] = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in folded:
            raise SettingError(f"`{name}` is given twice; keep one")
        folded[name] = _fold(value) if isinstance(value, dict) else value
    return folded


def _checked(key: str, value: Any, allowed: _Allowed) -> Any:
    # The value is never quoted back: it may be a webhook's URL.
    if not allowed.accepts(value):
        raise SettingError(f"`{key}` must be {allowed.wording}")
    if isinstance(value, list):
        return tuple(value if allowed is _ARGV else map(str.strip, value))
    return value.strip() if isinstance(value, str) else value


def _require_in_place(name: str) -> None:
    # A line added at the end of a TOML file lands in the last section.
    for section, _, known in (key.rpartition(".") for key in _KEYS):
        if name == known:
            place = f"under [{section}]" if section else "above the first [section]"
            raise SettingError(f"`{name}` must stand {place}")


def _settings(table: dict[str, Any]) -> Settings:
    alerts = table.pop("alerts", [])
    if not isinstance(alerts, list) or not all(isinstance(alert, dict) for alert in alerts):
        raise SettingError("`alerts` must be written [[alerts]], once for each destination")
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_section = isinstance(value, dict) and any(known.startswith(key + ".") for known in _KEYS)
        flat |= {f"{key}.{name}": inner for name, inner in value.items()} if is_section else {key: value}
    fields = {}
    for key, value in flat.items():
        if key not in _KEYS:
            _require_in_place(key.rpartition(".")[2])
            raise SettingError(f"`{key}` is not a setting; allowed are {', '.join(_KEYS)} and [[alerts]]")
        field, allowed = _KEYS[key]
        fields[field] = _checked(key, value, allowed)
    destinations = (destination_from(_fold(alert), f"alerts[{n}]") for n, alert in enumerate(alerts, 1))
    return Settings(**fields, alerts=tuple(destinations))


def destination_from(table: Mapping[str, Any], label: str) -> Destination:
    kind = _checked(f"{label}.type", table.get("type"), _EVERY_ALERT["type"]).lower()
    allowed = dict(_EVERY_ALERT)
    if kind == "command":
        allowed["command"] = _ARGV
    elif kind != "desktop":
        allowed |= dict.fromkeys(_URL_KEYS + (_SECRET_KEYS if kind == "webhook" else ()), _TEXT)
    for key in table:
        if key not in allowed:
            _require_in_place(key)
            raise SettingError(f"`{label}.{key}` does not apply to {kind}; allowed are {', '.join(allowed)}")
    fields = {key: _checked(f"{label}.{key}", value, allowed[key]) for key, value in table.items()}
    fields |= {key: fields[key].lower() for key in ("type", "min_severity") if key in fields}
    for key in fields.keys() & {"url_env", "secret_env"}:
        fields[key] = fields[key].removeprefix("$").strip("{}")
    _require_usable(fields, label)
    return Destination(**fields)


def _require_usable(fields: Mapping[str, Any], label: str) -> None:
    """Raise unless a destination's fields fit together, and each names what it should."""
    kind = fields["type"]
    if kind not in ("command", "desktop") and sum(key in fields for key in _URL_KEYS) != 1:
        raise SettingError(f"`{label}` needs exactly one of {', '.join(_URL_KEYS)}")
    if sum(key in fields for key in _SECRET_KEYS) > 1:
        raise SettingError(f"`{label}` takes only one of {', '.join(_SECRET_KEYS)}")
    if kind == "command" and not _TEXT.accepts(next(iter(fields.get("command", ())), None)):
        raise SettingError(f'`{label}.command` must name a program, as in ["/path/to/program", "argument"]')
    if kind == "command" and "/" in fields["command"][0] and fields["command"][0][0] not in "/~":
        raise SettingError(f"`{label}.command` must name its program by an absolute path, or by a name on PATH")
    if "url" in fields and (mistake := url_mistake(kind, fields["url"])):
        raise SettingError(f"`{label}.url` {mistake}")
    for key in fields.keys() & {"url_env", "secret_env"}:
        if not re.fullmatch(r"[A-Za-z_]\w*", fields[key]):
            raise SettingError(f"`{label}.{key}` must be the name of a variable, not its value")
    for key in fields.keys() & {"url_file", "secret_file"}:
        if fields[key].startswith("$") or "://" in fields[key]:
            raise SettingError(f"`{label}.{key}` must be the path of a file; ~ is expanded, and variables are not")


def url_mistake(kind: str, url: str) -> str:
    """Completes the sentence "The URL ...". Empty if there is none."""
    if kind == "apprise":
        return "" if re.fullmatch(r"\w+://.*", url) else "must be one of Apprise's, such as ntfys://topic"
    if not re.fullmatch(r"(?i)https?://\S+", url) or not url.isprintable():
        return "must start with https:// or http:// and hold no spaces"
    if not re.match(r"\w+://([^/?#@\[\]]*@)?([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?([/?#]|$)", url):
        return "has no valid host and port"
    return ""


def type_of_webhook(url: str) -> str:
    """The service that a URL belongs to, by its shape."""
    shapes = {
        "slack": r"hooks\.slack(?:-gov)?\.com/",
        "discord": r"(?:\w+\.)?discord(?:app)?\.com/api/",
        "teams": r"[\w.-]+\.(?:logic\.azure|powerplatform|webhook\.office)\.com[:/]",
        "mattermost": r"[^?#]+/hooks/[a-z0-9]{26}$",
    }
    return next((kind for kind, shape in shapes.items() if re.match(rf"(?i)https?://{shape}", url)), "webhook")
