"""Expands shell words: quotes, variables, substitutions, `~`, braces and globs."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from tree_sitter import Node

from guard.agents.shell.command import UNFORESEEN, UNFORESEEN_WORD, Budget, unescape

# Unquoted special characters are swapped for lone surrogates, which no text holds, until the word is whole.
_SPECIAL = "*?[{,}"
_MARKS = "\ud800\ud801\ud802\ud803\ud804\ud805"
_STAR, _ANY, _SET, _OPEN, _COMMA, _CLOSE = tuple(_MARKS)
_BREAK, _QUOTED = "\ud806", "\ud807"
_MARKING = str.maketrans(_SPECIAL, _MARKS)
_MARKING_GLOBS = str.maketrans(_SPECIAL[:3], _MARKS[:3])
_UNMARKING = str.maketrans(_MARKS + _BREAK, _SPECIAL + " ", _QUOTED)
_SUBSTITUTIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_MOST_MATCHES = 500
_LONGEST_PATH = 4096


class Words(NamedTuple):
    """Expands the words of one script, at one point in it."""

    source: bytes
    folder: str
    arguments: Sequence[str]
    value_of: Callable[[str], str | None]  # None for a variable that nothing is known to have set
    output_of: Callable[[Node], str]
    budget: Budget

    def text(self, node: Node) -> str:
        return self._between(node.start_byte, node.end_byte)

    def _between(self, start: int, end: int) -> str:
        text = self.source[start:end].decode(errors="replace").replace(UNFORESEEN_WORD, UNFORESEEN)
        self.budget.spend(1 + text.count("\\") // 20, text)
        return text

    def one(self, node: Node | None) -> str:
        """Expand a word as in an assignment, where nothing is split or globbed."""
        if node and node.type == "array":
            return _BREAK.join(self.fields(node.named_children))
        return self._expand(node, is_split=False).translate(_UNMARKING) if node else ""

    def fields(self, nodes: Sequence[Node]) -> list[str]:
        marked, end = [], 0
        for node in nodes:
            # The parser ends a word at a backslash and a line break, and the shell does not.
            is_same_word = node.start_byte - end <= 2 and self.source[end : node.start_byte] in (b"", b"\\\n")
            if not is_same_word:
                marked.append(_BREAK)
            marked.append(self._expand(node, is_split=True))
            end = node.end_byte
        words = (each for word in "".join(marked).split(_BREAK) if word for each in self._braces(word))
        return [match for word in words for match in self._globbed(word)]

    def _expand(self, node: Node, *, is_split: bool, is_first: bool = True) -> str:
        if node.type in ("concatenation", "command_name", "translated_string"):
            parts = enumerate(node.named_children if node.type == "translated_string" else node.children)
            return "".join(self._expand(part, is_split=is_split, is_first=not index) for index, part in parts)
        if node.type == "string":
            return _QUOTED + self._in_quotes(node)
        if node.type in _SUBSTITUTIONS:
            value = self._substitute(node)
            return _BREAK.join(re.split(r"[ \t\n]+", value)).translate(_MARKING_GLOBS) if is_split else value
        if node.type == "process_substitution":
            self.output_of(node)
            return UNFORESEEN
        text = self.text(node)
        if node.type == "raw_string":
            return _QUOTED + text[1:-1]
        if node.type == "ansi_c_string":
            return _QUOTED + unescape(text[2:-1])
        if node.child_count or node.type in ("array", "brace_expression"):
            return UNFORESEEN
        home, text = "", text.lstrip("\n")
        if is_first and (text == "~" or text.startswith("~/")):
            home, text = self.value_of("HOME") or UNFORESEEN, text[1:]
        pieces = re.split(r"(?s)\\(.)", text)  # every second one was escaped
        return home + "".join(p.strip("\n") if n % 2 else p.translate(_MARKING) for n, p in enumerate(pieces))

    def _in_quotes(self, node: Node) -> str:
        """The parser's nodes leave out line breaks, so the text between substitutions comes from the source."""

        def literal(start: int, end: int) -> str:
            text = re.sub(r"(?<!\\)`[^`]*`?", UNFORESEEN, self._between(start, end))
            return re.sub(r'\\([$`"\\])|\\\n', r"\1", text)

        parts, position = [], node.start_byte + 1
        for child in node.named_children:
            if child.type in _SUBSTITUTIONS:
                written = self.source[child.start_byte : child.end_byte]
                parts += [literal(position, child.end_byte - len(written.lstrip())), self._substitute(child)]
                position = child.end_byte
        return "".join((*parts, literal(position, node.end_byte - 1)))

    def _substitute(self, node: Node) -> str:
        if node.type == "command_substitution":
            value = self.output_of(node).rstrip("\n")
        elif found := re.fullmatch(
            r"\s*\$(?:([\w@*]+)|\{([\w@*]+)(?:\[[@*]\]|:?[-=]([\w./-]*)|:?\?.*)?\})", self.text(node)
        ):
            value = self._variable(found[1] or found[2], found[3])
        else:
            value = UNFORESEEN
        self.budget.spend(1 + value.count(" ") // 100, value)
        return value

    def _variable(self, name: str, default: str | None) -> str:
        if name in ("@", "*"):
            return _BREAK.join(self.arguments[1:])
        if name.isascii() and name.isdigit():
            value = "".join(self.arguments[int(name[:4]) : int(name[:4]) + 1])
        elif (known := self.value_of(name)) is None:
            return UNFORESEEN  # an earlier call, or the shell's own start-up files, may have set it
        else:
            value = known
        return value or default or ""

    def _braces(self, word: str) -> Iterator[str]:
        self.budget.spend(1, word)
        found = re.search(f"{_OPEN}([^{_OPEN}{_CLOSE}{_COMMA}]*+{_COMMA}[^{_OPEN}{_CLOSE}]*+){_CLOSE}", word)
        if found is None:
            yield word
            return
        for choice in found[1].split(_COMMA):
            yield from self._braces(word[: found.start()] + choice + word[found.end() :])

    def _globbed(self, word: str) -> list[str]:
        plain = word.translate(_UNMARKING)
        levels = sum(bool(re.search(f"[{_STAR}{_ANY}{_SET}]", part)) for part in word[:_LONGEST_PATH].split("/"))
        if not levels or UNFORESEEN in word or len(word) > _LONGEST_PATH:
            return [plain]
        # Deeper patterns could walk a whole disk.
        if levels > 2 or not (self.folder or os.path.isabs(plain)):
            return [UNFORESEEN]
        self.budget.spend(50)
        matches = glob.iglob(glob.escape(word).translate(_UNMARKING), root_dir=self.folder or "/")
        return sorted(islice(matches, _MOST_MATCHES)) or [plain]
