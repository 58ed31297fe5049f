"""Commands that guard suggests or installs."""

import re


def quote(word: str) -> str:
    """Return one shell word that is also safe to print: `shlex.quote` would pass control characters on."""
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    if word.isprintable():
        return "'" + word.replace("'", "'\\''") + "'"
    escaped = (
        chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in word.encode(errors="surrogateescape")
    )
    return "$'" + "".join(escaped) + "'"
