"""Which refs a git command line names to make, move or delete, as far as its words tell."""

from collections.abc import Iterator
from typing import NamedTuple

from guard.core.syntax.git_command import CommandLine, Options, split_options

BRANCHES = "refs/heads/"
NEW_BRANCH_OPTIONS = ("-b", "-B", "-c", "-C", "--orphan", "--create", "--force-create")

_FETCH_OPTIONS = "-j -o -s -X --depth --deepen --shallow-since --shallow-exclude --filter --refmap --upload-pack"
_BRANCH_FLAGS = ("-f", "--force", "-t", "--track", "--no-track", "-q", "--quiet", "--create-reflog", "--")
_RENAMING, _COPYING = ("-m", "-M", "--move"), ("-c", "-C", "--copy")
_TAG_READERS = ("-d", "--delete", "-l", "--list", "-n", "-v", "--verify", "--contains", "--merged", "--points-at")


class RefWrite(NamedTuple):
    """A ref, and what it is to point to."""

    ref: str  # its full name, which may hold a `*`; or `HEAD` for the branch that is checked out
    source: str  # as it was typed; empty if the ref is deleted
    remote: str = ""  # where a fetch takes it from, or a push sends it


def ref_writes(line: CommandLine, stdin: str = "") -> list[RefWrite]:
    """Return the refs that a command writes.

    A push's refs are those of its remote. Commands that make commits of their own are left out, but for `merge`.
    """
    words = line.arguments
    match line.command:
        case "update-ref":
            return list(_by_update_ref(split_options(words, "-m"), stdin))
        case "branch":
            return _by_branch(split_options(words))
        case "tag":
            options = split_options(words, "-m -F -u --message --file --local-user --cleanup --sort --format")
            return [] if options.has(*_TAG_READERS) else _named("refs/tags/", options.operands)
        case "checkout" | "switch" | "worktree":
            options = split_options(words, " ".join((*NEW_BRANCH_OPTIONS, "--reason")))
            start = options.operands[2:] if line.command == "worktree" else options.operands
            name = options.value(*NEW_BRANCH_OPTIONS)
            return _named(BRANCHES, [name, *start]) if name else []
        case "reset":
            options = split_options(words)
            has_paths = len(options.operands) > 1 or "--" in words[:-1] or options.has("-p", "--patch")
            return [] if has_paths else [RefWrite("HEAD", source) for source in options.operands]
        case "merge":
            options = line.commit_or_push_options() or Options([], [])
            return [] if options.has("--squash") else [RefWrite("HEAD", source) for source in options.operands]
        case "fetch" | "pull":
            options = split_options(words, _FETCH_OPTIONS)
            return [] if options.has("--dry-run") else [each for each in _by_refspecs(options) if each.ref]
        case "push" | "send-pack":
            options = line._replace(command="push").commit_or_push_options() or Options([], [])
            return [each._replace(ref=each.ref or _in_full(each.source)) for each in _by_refspecs(options)]
    return []


def _named(prefix: str, operands: list[str]) -> list[RefWrite]:
    """Read `NAME [START]`."""
    return [RefWrite(prefix + operands[0], "".join(operands[1:2]) or "HEAD")] if operands else []


def _by_update_ref(options: Options, stdin: str) -> Iterator[RefWrite]:
    given = ["delete" if options.has("-d") else "update", *options.operands]
    for words in map(str.split, stdin.splitlines()) if options.has("--stdin") else [given]:
        if len(words) > 2 and words[0] in ("update", "create"):
            yield RefWrite(words[1], words[2])
        elif len(words) > 1 and words[0] == "delete":
            yield RefWrite(words[1], "")


def _by_branch(options: Options) -> list[RefWrite]:
    """Deleting is left out, since git itself keeps a branch that is checked out."""
    if not options.has(*_RENAMING, *_COPYING):
        return _named(BRANCHES, options.operands) if options.has_only(*_BRANCH_FLAGS) else []
    if not options.operands:
        return []
    old = BRANCHES + options.operands[0] if len(options.operands) > 1 else "HEAD"
    made = RefWrite(BRANCHES + options.operands[-1], old)
    return [made, RefWrite(old, "")] if options.has(*_RENAMING) else [made]


def _by_refspecs(options: Options) -> Iterator[RefWrite]:
    for refspec in options.operands[1:]:
        source, _, destination = refspec.removeprefix("+").partition(":")
        yield RefWrite(_in_full(destination), source, options.operands[0])


def _in_full(name: str) -> str:
    if name in ("", "HEAD") or name.startswith("refs/"):
        return name
    return f"refs/{name}" if name.startswith(("heads/", "tags/", "remotes/")) else BRANCHES + name
