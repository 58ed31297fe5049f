"""Edits the text of a config file key by key, keeping comments, spacing and order.

Git alone says what a file means. This module only finds where each of git's items stands in the
text, and every result is read again to be checked.
"""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Collection
from itertools import groupby, pairwise
from typing import NamedTuple

from guard.core.model.snapshot import MAX_CONFIG_BYTES, MAX_CONFIG_LINE_BYTES, MAX_CONFIG_LINES, digest_of
from guard.core.syntax.keys import Config, Item, by_key, index_of, moved_includes

Parse = Callable[[bytes], Config | None]

# Groups are atomic and not possessive, which Python gets wrong before 3.11.5.
_TOKEN = rb"""(?xs)
    (?P<header> [ \t]*+ \[ (?P<section>[A-Za-z0-9.-]*+) (?:[ \t\r]++ "(?P<sub>(?>(?:[^"\\\n]++|\\.)*))")? \]
                (?:[ \t\r]*+\n)? )
  | (?P<item> [ \t]*+ [A-Za-z][A-Za-z0-9-]*+ [ \t]*+
              (?: = (?>(?: [^\\"\#;\n]++ | \\(?:\r\n|.|\Z) | "(?>(?:[^"\\\n]++|\\(?:\r\n|.))*)" )*)
                  (?P<note>[\#;][^\n]*+)? )?
              \r?(?:\n|\Z) )
  | (?P<comment> [ \t]*+ [\#;][^\n]*+ \n? )
  | (?P<blank> \A\xef\xbb\xbf | [ \t\r]*+\n | [ \t\r]++ )
  | (?P<junk> [^\n]++\n? )
"""
# Enough to get past a stray line or a merge conflict, without a git process for each line of garbage.
_MAX_REJECTED_LINES = 5
_MAX_LISTING_BYTES = MAX_CONFIG_BYTES * 8
# From these sizes on, it pays to leave the untouched branches out of an edit, and to read a file in parts.
_MANY_BRANCHES_BYTES, _LARGE_BYTES = 1 << 10, 8 << 10
_SECTIONS_PER_PART = 64
_STAND_IN = b'branch "stand-in-%b"]\n\tkept'  # a section, without its first bracket
# Names what stands before the first section.
_TOP = (b"", 0)


class _Piece(NamedTuple):
    """A stretch of a config file's text: a header, an item, a comment or a blank."""

    kind: str  # a group name of _TOKEN
    raw: bytes
    name: str  # an item's key, a header's section or a comment's text
    note: bytes = b""  # the comment at the end of an item's line
    number: int = 0  # counts the pieces with this kind and name

    @property
    def id(self) -> tuple[str, str, int]:
        return self.kind, self.name, self.number


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_within_limits(text: bytes) -> bool:
    """Past these limits a config is not parsed, so that no file can stall a check."""
    if len(text) > MAX_CONFIG_BYTES or text.count(b"\n") > MAX_CONFIG_LINES:
        return False
    lines = re.sub(rb"\\\r?\n", b"", text.removeprefix(b"\xef\xbb\xbf")).split(b"\n")
    longest = max(map(len, lines))
    if longest * len(lines) > _MAX_LISTING_BYTES:
        # Git repeats a section's name in each of its keys.
        longest_header = max((len(line) for line in lines if line.lstrip().startswith(b"[")), default=0)
        if longest_header * len(lines) > _MAX_LISTING_BYTES:
            return False
    return longest <= MAX_CONFIG_LINE_BYTES


def independent_parts(text: bytes) -> list[bytes]:
    """Stretches of whole sections that git reads alone as it does in the file. An edit leaves most as they were."""
    if len(text) < _LARGE_BYTES or not text.endswith(b"\n") or _has_continued_line(text):
        return [text]
    # Cut by a section's own text and not by its place, which every edit above it would move.
    starts, offset = [0], -1
    for section in text.split(b"\n["):
        if offset > 0 and zlib.crc32(section) % _SECTIONS_PER_PART == 0:
            starts.append(offset)
        offset += len(section) + 2
    return [text[start:end] for start, end in pairwise([*starts, len(text)])]


def _has_continued_line(text: bytes) -> bool:
    return b"\\\n" in text or b"\\\r\n" in text


def _quote(text: str) -> bytes:
    return b'"' + _encode(text).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n") + b'"'


def _header(section: str) -> bytes:
    name, dot, subsection = section.partition(".")
    return b"[" + _encode(name) + (b" " + _quote(subsection) if dot else b"") + b"]\n"


def _section_and_name(key: str) -> tuple[str, str]:
    # A NUL in a subsection ends the key there, which is the only way to write some keys.
    section, _, name = key.rpartition(".")
    return (section, name) if re.fullmatch("[a-z][a-z0-9-]*", name) else (key + "\0", "cut")


def _line(item: Item) -> bytes:
    key, value = item
    name = b"\t" + _encode(_section_and_name(key)[1])
    if value is None:
        return name + b"\n"
    is_bare = re.fullmatch(r"[\w/.:@+*~-]+", value)
    return name + b" = " + (_encode(value) if is_bare else _quote(value)) + b"\n"


def _pieces(text: bytes, config: Config) -> list[_Piece]:
    tokens = list(re.finditer(_TOKEN, text))
    kinds = Counter(token.lastgroup for token in tokens)
    if kinds["junk"] or kinds["item"] != len(config):
        pieces = [_Piece("item", _line(item), item[0]) for item in config]
    else:
        keys = (key for key, _ in config)
        pieces = [
            _Piece(t.lastgroup or "", t[0], next(keys) if t.lastgroup == "item" else _name_of(t), t["note"] or b"")
            for t in tokens
        ]
    counts: Counter[tuple[str, str]] = Counter()
    for index, piece in enumerate(pieces):
        counts[piece.kind, piece.name] += 1
        pieces[index] = piece._replace(number=counts[piece.kind, piece.name])
    return pieces


def _name_of(token: re.Match[bytes]) -> str:
    name = token[0].strip()
    if token.lastgroup == "header":
        subsection = b"" if token["sub"] is None else b"." + re.sub(rb"\\(.)", rb"\1", token["sub"])
        name = token["section"].lower() + subsection
    return name.decode(errors="surrogateescape")


def _join(pieces: list[_Piece]) -> bytes:
    parts: list[bytes] = []
    section = ""
    line_is_open = False
    for piece in pieces:
        wanted = _section_and_name(piece.name)[0] if piece.kind == "item" else section
        if line_is_open:
            parts.append(b"\n")
        if _encode(wanted) != _encode(section):  # as bytes, since git's keys are decoded by the locale
            parts.append(_header(wanted))
        section = piece.name if piece.kind == "header" else wanted
        parts.append(piece.raw)
        line_is_open = piece.kind in ("item", "comment") and not piece.raw.endswith(b"\n")
    return b"".join(parts)


def _splice(keys: Collection[str], source: list[_Piece], onto: list[_Piece]) -> list[_Piece]:
    """Return `onto` without its values of `keys`, and with the source's after the piece that they follow."""
    source_ids = {piece.id for piece in source}
    kept: list[_Piece] = []
    header_at = None  # a header that only the dropped keys have needed so far
    emptied: set[int] = set()
    for piece in onto:
        if piece.kind == "item" and piece.name in keys:
            if header_at is not None:
                emptied.add(header_at)
            continue
        if piece.kind == "header":
            header_at = None if piece.id in source_ids else len(kept)
        elif piece.kind == "item" and header_at is not None:
            emptied.discard(header_at)
            header_at = None
        kept.append(piece)
    kept = [piece for index, piece in enumerate(kept) if index not in emptied]

    anchors = {piece.id for piece in kept if piece.kind != "blank"}
    after: dict[tuple[str, str, int] | None, list[_Piece]] = {}
    anchor = None
    for piece in source:
        if piece.kind == "item" and piece.name in keys:
            after.setdefault(anchor, []).append(piece)
        elif piece.id in anchors:
            anchor = piece.id
    return after.get(None, []) + [p for piece in kept for p in (piece, *after.get(piece.id, ()))]


def transplant_keys(keys: Collection[str], source: bytes, onto: bytes, parse: Parse) -> bytes:
    """Return `onto` with `keys` as they are in `source`. Git must accept both texts."""
    edited = _transplant_past_branches(keys, source, onto, parse) if len(onto) > _MANY_BRANCHES_BYTES else None
    return _transplant_piecewise(keys, source, onto, parse) if edited is None else edited


def _transplant_past_branches(keys: Collection[str], source: bytes, onto: bytes, parse: Parse) -> bytes | None:
    """Edits with a stand-in for each run of untouched branches and submodules. None unless git confirms the result."""
    if _has_continued_line(source) or _has_continued_line(onto):
        return None
    sides = [text.split(b"\n[") for text in (source, onto)]
    shared = set(sides[0][1:-1]).intersection(sides[1][1:-1])
    untouched = {section for section in shared if section.startswith((b"branch ", b"submodule "))}
    runs: dict[bytes, bytes] = {}
    small_source, small_onto = (_with_stand_ins(sections, untouched, runs) for sections in sides)
    edited = _transplant_piecewise(keys, small_source, small_onto, parse)
    text = re.sub(_STAND_IN % rb"\w{64}", lambda found: runs.get(found[0], found[0]), edited)
    if (result := parse(text)) is None:
        return None
    source_config, onto_config = parse(source) or (), parse(onto) or ()
    now, wanted = index_of(result), index_of(source_config)
    edited_keys = now.keys_that_differ(index_of(onto_config))
    is_right = edited_keys <= set(keys) and all(now.get(key) == wanted.get(key) for key in keys)
    may_stay_moved = moved_includes(source_config, onto_config) - set(keys)
    return text if is_right and moved_includes(source_config, result) <= may_stay_moved else None


def _with_stand_ins(sections: list[bytes], untouched: Collection[bytes], runs: dict[bytes, bytes]) -> bytes:
    """Return the text with a stand-in for each run of untouched sections, and add what each stands for to `runs`."""
    kept = sections[:1]
    for is_untouched, group in groupby(sections[1:], untouched.__contains__):
        kept.append(text := b"\n[".join(group))
        if is_untouched:
            kept[-1] = _STAND_IN % digest_of(text).encode()
            runs[kept[-1]] = text
    return b"\n[".join(kept)


def _transplant_piecewise(keys: Collection[str], source: bytes, onto: bytes, parse: Parse) -> bytes:
    source_config, onto_config = parse(source) or (), parse(onto) or ()
    source_keys, onto_keys = by_key(source_config), by_key(onto_config)
    wanted = {k: v for k, v in onto_keys.items() if k not in keys} | {k: v for k, v in source_keys.items() if k in keys}
    source_pieces, onto_pieces = _pieces(source, source_config), _pieces(onto, onto_config)
    survivors = {k for k in wanted.keys() | source_keys.keys() if wanted.get(k) != source_keys.get(k)}
    may_stay_moved = moved_includes(source_config, onto_config) - set(keys)
    if not survivors and not may_stay_moved and _comments(onto_pieces, keys) == _comments(source_pieces, keys):
        return source

    # The second way keeps the source's order, for when keys have changed sides with an include.
    for edit in ((keys, source_pieces, onto_pieces), (survivors, onto_pieces, source_pieces)):
        text = _join(_splice(*edit))
        result = parse(text)
        if result is not None and by_key(result) == wanted and moved_includes(source_config, result) <= may_stay_moved:
            return text
    unchanged = [item for item in source_config if item[0] not in survivors]
    return render((*unchanged, *(item for item in onto_config if item[0] in survivors)))


def _comments(pieces: list[_Piece], but_not_on: Collection[str]) -> list[bytes]:
    comments = (p.raw if p.kind == "comment" else p.note for p in pieces if p.name not in but_not_on)
    return [comment.strip() for comment in comments if comment]


def render(config: Config) -> bytes:
    return _join([_Piece("item", _line(item), item[0]) for item in config])


def with_items(text: bytes, items: Config) -> bytes:
    """The text with these items at its end. Its last line is ended first, so that they are not read as a part of it."""
    if text and not text.endswith(b"\n"):
        text += b"\n"
    if text.endswith((b"\\\n", b"\\\r\n")):
        text += b"\n"
    return text + render(items)


def without_keys(text: bytes, keys: Collection[str], parse: Parse) -> bytes:
    return _join(_splice(keys, [], _pieces(text, parse(text) or ())))


def without_items(text: bytes, items: Collection[Item], parse: Parse) -> bytes:
    """Return the text without these items. Other values of their keys stay where they are."""
    config = parse(text) or ()
    keys = {key for key, _ in items}
    if all(item in items for item in config if item[0] in keys):
        return without_keys(text, keys, parse)
    pieces = _pieces(text, config)
    item_pieces = (piece for piece in pieces if piece.kind == "item")
    unwanted = {piece.id for piece, item in zip(item_pieces, config, strict=False) if item in items}
    return _join([piece for piece in pieces if piece.id not in unwanted])


def salvage(text: bytes, parse: Parse) -> bytes:
    """What git accepts of a file that it rejects, so that routine changes outlive a stray line."""
    tokens = list(re.finditer(_TOKEN, text))
    if sum(token.lastgroup == "junk" for token in tokens) > _MAX_REJECTED_LINES:
        return b""
    parts, in_broken_section = [], False
    for token in tokens:
        if token.lastgroup == "header" or token[0].lstrip().startswith(b"["):
            in_broken_section = token.lastgroup == "junk"
        is_bad_escape = token.lastgroup == "item" and b"\\" in re.sub(rb'\\[ntb"\\\r\n]', b"", token[0])
        if token.lastgroup != "junk" and not in_broken_section and not is_bad_escape:
            parts.append(token[0])
    salvaged = b"".join(parts)
    return b"" if parse(salvaged) is None else salvaged


def merge_sections(base: bytes, edited: bytes, current: bytes) -> bytes | None:
    """Apply to `current` the edit that made `edited` of `base`. None unless the two changed different sections.

    It needs no git and takes milliseconds, so it can be done while git's lock is held.
    """
    if any(re.search(rb"\\\r?\n[ \t]*\[", text) or text[-1:] not in b"\n" for text in (base, edited, current)):
        return None  # a line that looks like a header may not be one
    before, after, now = map(_sections, (base, edited, current))
    changed = {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}
    is_reordered = [name for name in before if name in after] != [name for name in after if name in before]
    if is_reordered or any(now.get(name) != before.get(name) for name in changed):
        return None
    following: dict[tuple[bytes, int], list[bytes]] = {}
    anchor = _TOP
    for name, text in after.items():
        if name not in before:
            following.setdefault(anchor, []).append(text)
        elif name in now:
            anchor = name
    parts = (
        (after.get(name, b"") if name in changed else text, *following.get(name, ())) for name, text in now.items()
    )
    return b"".join(text for texts in parts for text in texts)


def _sections(text: bytes) -> dict[tuple[bytes, int], bytes]:
    """Return a file's sections, by their first line and by how many with that line came before."""
    starts = [found.start() for found in re.finditer(rb"\n[ \t]*\[", b"\n" + text)]
    top, *rest = (text[start:end] for start, end in pairwise([0, *starts, len(text)]))
    sections = {_TOP: top} | {(section.partition(b"\n")[0], 0): section for section in rest}
    if len(sections) <= len(rest):
        sections, counts = {_TOP: top}, Counter[bytes]()
        for section in rest:
            header = section.partition(b"\n")[0]
            sections[header, counts[header]] = section
            counts[header] += 1
    return sections


# Reads a config that is in the form in which `git config` writes one, which spares a git process for each look.
#
# Git's reading is the only one that counts, and any difference would let a key hide. So this takes only whole lines
# that can mean one thing. A file with any other line is left to git.


_NAME = rb"[A-Za-z][A-Za-z0-9-]*+"
_ESCAPE = rb'\\["\\nt]'
# Groups are atomic and not possessive, which Python gets wrong before 3.11.5.
_WORD = rb'(?>(?:[^\x00-\x20\x7f"\\#;]++|%b)+)' % _ESCAPE
_QUOTED = rb'(?>(?:[^\x00-\x1f\x7f"\\]++|%b)*)' % _ESCAPE
_HEADER = rb'\[(%b)(?: "([^\x00-\x1f\x7f"\\]++)")?\]' % _NAME
_ITEM = rb'(%b)(?:( = )(?:((?>%b(?: ++%b)*))|"(%b)")?)?' % (_NAME, _WORD, _WORD, _QUOTED)
_COMMENT = rb"[#;][^\x00]*+"
_LINE = rb"[ \t]*+(?:%b|%b|%b)?" % (_HEADER, _ITEM, _COMMENT)
_ESCAPED = {b'"': b'"', b"\\": b"\\", b"n": b"\n", b"t": b"\t"}


def plain_listing(text: bytes) -> bytes | None:
    """What `git config -z --list` would print. None if git has to be asked."""
    *lines, unfinished = text.split(b"\n")
    records, prefix = [], b""
    for line in map(re.compile(_LINE).fullmatch, lines):
        if line is None:
            return None
        section, subsection, name, has_value, bare, quoted = line.groups(b"")
        if section:
            prefix = section.lower() + (b".%b." % subsection if subsection else b".")
        elif name and not prefix:
            return None
        elif name:
            records.append(prefix + name.lower() + (b"\n%b\0" % _unescaped(bare or quoted) if has_value else b"\0"))
    return None if unfinished else b"".join(records)


def _unescaped(value: bytes) -> bytes:
    return re.sub(rb"\\(.)", lambda escape: _ESCAPED[escape[1]], value) if b"\\" in value else value
