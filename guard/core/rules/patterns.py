"""Git's patterns, in `info/exclude`, `info/attributes` and an include's condition, read for their meaning."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from itertools import groupby

from guard.core.model.facts import Facts

_BOM = b"\xef\xbb\xbf"
_LONGEST_ATTRIBUTE_LINE = 2047

# Agents' runtime files. Shared settings, commands and instructions are not here: those can run code.
# Claude Code itself has git ignore its `settings.local.json`.
_AGENT_RUNTIME = rb"""(?x) (?:\*\*/|/)? (?:
    \.claude/ (?: worktrees | checkpoints | mailbox | routines/\.state | agent-memory-local | first-run
                | scheduled_tasks\.(?:lock|json) | agent-registry\.json | assistant-daemon-state\.json
                | settings\.local\.json | \.[\w-]+ )
  | \.(?:gemini|codex|cursor|opencode)/worktrees
  | \.aider (?: \* | \.(?:chat\.history\.md|input\.history|tags\.cache\.v[0-9*]) )
) (?:/\*{0,2})?"""


_ONE_FOLDER = r"(?:\*\*/|/)?(?P<folder>[\w.+-]+(?:/[\w.+-]+)*)(?P<slash>/\*{0,2})?"
_NAMED_FOR_WORKTREES = r"(?i)(?:^|/)(?:[\w.-]*worktrees?|\.trees|\.wt)(?:/[^/]+)?$"
# Without a slash, a pattern hides a file of that name too.
_DOT_FILE = r"^\.env|^\..+\.|(?:rc|ignore|config|attributes|modules|version|history|keep)$"
# Projects commit these, so to hide one hides the first file that somebody puts there.
_COMMITTED_FOLDER = r"""(?ix) \. (?: github | gitlab | gitea | forgejo | circleci | buildkite | woodpecker | teamcity
    | tekton | semaphore | azure-?pipelines | azuredevops | ci | husky | githooks | hooks | lefthook | devcontainer
    | changeset | config | cargo | mvn | yarn | storybook | well-known | ebextensions | platform | reuse )"""
# One person's settings, what an editor or a system leaves behind, and what a package manager fetches.
_PERSONAL = r"""(?x) (?:\*\*/|/)? (?:
    \.mcp\.json | \.envrc | \.env | \.env(?:\.[\w*]+)?\.local | (?:CLAUDE|AGENTS|GEMINI)\.(?:local|override)\.md
  | \.?mise\.local\.toml | \.dir-locals-2\.el | \.(?:cursor|vscode)/mcp\.json
  | \.DS_Store | Thumbs\.db | \*~ | \.?\*\.sw[op] | \*\.iml | \*\.pyc | (?:node_modules|__pycache__|venv)/?
)"""
_MOST_PATTERNS_WEIGHED = 500


def meaning(line: bytes) -> bytes:
    """Return a line as git reads it: empty for a comment or a blank."""
    line = line.removeprefix(_BOM).removesuffix(b"\n").removesuffix(b"\r")
    if line.startswith(b"#"):
        return b""
    trimmed = line.rstrip(b" ")
    # A backslash keeps one trailing space.
    return trimmed + b" " if trimmed.endswith(b"\\") and trimmed != line else trimmed


def lines_of(text: bytes) -> list[bytes]:
    """Split at line feeds only, as git does."""
    return re.findall(rb"[^\n]*\n|[^\n]+", text)


def _is_agent_runtime(pattern: bytes) -> bool:
    return re.fullmatch(_AGENT_RUNTIME, pattern) is not None


def changes_that_hide_no_work(old: bytes, new: bytes, facts: Facts) -> set[bytes]:
    """Return the changed patterns that name personal files, a tool's own folder, or one of worktrees."""
    before, after = ({meaning(line) for line in lines_of(text)} for text in (old, new))
    changed = [pattern for pattern in before ^ after if pattern and not _is_agent_runtime(pattern)]
    if len(changed) > _MOST_PATTERNS_WEIGHED:
        return set()
    return {pattern for pattern in changed if _hides_no_work(pattern, facts, is_added=pattern in after)}


def hide_the_same(old: bytes, new: bytes, facts: Facts) -> bool:
    """Whether two ignore files hide the same files, apart from patterns that hide no work."""
    harmless = changes_that_hide_no_work(old, new, facts)
    return exclude_patterns(old, harmless) == exclude_patterns(new, harmless)


def _hides_no_work(pattern: bytes, facts: Facts, *, is_added: bool) -> bool:
    text = pattern.decode(errors="surrogateescape")
    if is_added and re.fullmatch(_PERSONAL, text):
        return True
    named = re.fullmatch(_ONE_FOLDER, text)
    if named is None or {".", "..", ".git"} & set(named["folder"].split("/")):
        return False
    folder = named["folder"]
    # Tools link such a folder into a worktree, and the project's `name/` does not match a link.
    as_folder = {f"{start}{folder}/".encode(errors="surrogateescape") for start in ("", "/", "**/")}
    if is_added and as_folder.intersection(map(meaning, lines_of(facts.ignored_by_the_project()))):
        return not facts.tracks_files_in(folder)
    # A tool excludes such a folder before its first worktree, and leaves the line after the last.
    is_of_worktrees = bool(re.search(_NAMED_FOR_WORKTREES, folder)) or facts.holds_only_worktrees(folder)
    is_dot_folder = is_added and folder.startswith(".") and "/" not in folder
    if not named["slash"] and not is_of_worktrees:
        is_dot_folder = is_dot_folder and not re.search(_DOT_FILE, folder) and not facts.is_file_in_a_checkout(folder)
    if not (is_of_worktrees or is_dot_folder) or facts.tracks_files_in(folder):
        return False
    return not re.fullmatch(_COMMITTED_FOLDER, folder) or facts.predates_its_rule("info/exclude", text)


def _is_routine(pattern: bytes, harmless: Collection[bytes]) -> bool:
    return pattern in harmless or _is_agent_runtime(pattern)


def exclude_patterns(text: bytes, harmless: Collection[bytes] = ()) -> list[frozenset[bytes]]:
    """The patterns that matter. The last match wins, so order counts only across a negation."""
    # Git skips a byte order mark only at the start of the file.
    lines = lines_of(text.removeprefix(_BOM))
    patterns = (line.removesuffix(b"\n") if line.startswith(_BOM) else meaning(line) for line in reversed(lines))
    distinct = (pattern for pattern in dict.fromkeys(patterns) if pattern and not _is_routine(pattern, harmless))
    return [frozenset(run) for _, run in groupby(distinct, lambda pattern: pattern.startswith(b"!"))]


def attribute_lines(text: bytes) -> list[bytes]:
    lines = []
    for line in lines_of(text.removeprefix(_BOM)):
        bare = line.strip(b" \t\r\n")
        if not bare or bare.startswith(b"#"):
            continue
        # Spacing means nothing, except inside a quoted pattern and where it makes git skip a long line.
        if len(line) >= _LONGEST_ATTRIBUTE_LINE:
            lines.append(line)
        else:
            lines.append(bare if bare.startswith(b'"') else re.sub(rb"[ \t\r]+", b" ", bare))
    return lines


def transplant_excludes(source: bytes, onto: bytes, harmless: Collection[bytes] = ()) -> bytes:
    """The source's patterns, and the comments and harmless patterns that `onto` has besides."""
    known_lines = {line.strip() for line in lines_of(source.removeprefix(_BOM))}
    known = {meaning(line) for line in lines_of(source)}

    def is_routine(line: bytes) -> bool:
        pattern = meaning(line)
        return not pattern or _is_routine(pattern, harmless)

    kept = [line for line in lines_of(onto) if is_routine(line) or meaning(line) in known]
    routine = (line.removeprefix(_BOM) for line in kept if is_routine(line))
    extra = [line for line in routine if line.strip() and line.strip() not in known_lines and line[:3] != _BOM]
    if not extra:
        return source
    if exclude_patterns(b"".join(kept), harmless) == exclude_patterns(source, harmless):
        return b"".join(kept)
    return source + (b"\n" if source and not source.endswith(b"\n") else b"") + b"".join(extra)


def matches_glob(path: str, glob: str) -> bool:
    """Match as git matches a condition: `*` stops at a slash, and `**` stands for any number of names."""
    names, reached = path.split("/"), {0}
    for part in re.sub(r"/\*\*$", "/*/**", glob).split("/"):
        if part == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
    return len(names) in reached
