"""Reads a config that is in the form in which `git config` writes one, which spares a git process for each look.

Git's reading is the only one that counts, and any difference would let a key hide. So this takes only whole lines
that can mean one thing. A file with any other line is left to git.
"""

import re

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
