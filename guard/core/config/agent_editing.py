"""Changes the guarded parts of an agent's settings. All else keeps its bytes, comments and layout too."""

import json
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any

import tomlkit
import tree_sitter_json
from tomlkit.exceptions import TOMLKitError
from tree_sitter import Language, Node, Parser

from guard.core.config.agent_parts import Part, Parts, is_own_file, is_unreadable, parse, parts_in

# Names in tables, and at the end perhaps a place in a list.
Keys = Sequence[str | int]


def with_parts(path: str, text: bytes, wanted: Parts) -> bytes:
    """Return the text with exactly these parts. Raise ValueError rather than lose anything else."""
    present = parts_in(path, text)
    if present == wanted:
        return text
    if is_unreadable(present | wanted):
        raise ValueError("it does not parse")
    if is_own_file(path):
        return b"".join(json.loads(part.value).encode(errors="surrogateescape") for part in wanted)

    mark = BOM_UTF8 if text.startswith(BOM_UTF8) else b""
    try:
        file = (_TomlFile if path.endswith(".toml") else _JsonFile)(text.removeprefix(mark))
        for part in sorted(present - wanted):
            while keys := _place_of(part, parse(path, file.text)):
                file.remove(keys)
        for part in sorted(wanted - present):
            _add(file, part, parse(path, file.text))
        for part in present - wanted:
            _remove_emptied(file, path, part.keys if part.kind == "hook" else part.keys[:-1])
    except (TOMLKitError, LookupError, TypeError, RecursionError) as error:
        raise ValueError("it is laid out in a way that guard cannot edit") from error
    if parts_in(path, file.text) != wanted:
        raise ValueError("it is laid out in a way that guard cannot edit")
    return mark + file.text


def _value_at(value: Any, keys: Keys) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _place_of(part: Part, settings: dict[str, Any]) -> Keys:
    value = _value_at(settings, part.keys)
    if part.kind != "hook":
        return () if value is None else part.keys
    places = (index for index, item in enumerate(value or ()) if Part.of("hook", part.keys, item) == part)
    return next(((*part.keys, index) for index in places), ())


def _add(file: "_JsonFile | _TomlFile", part: Part, settings: dict[str, Any]) -> None:
    keys, value = part.keys, json.loads(part.value)
    if part.kind == "hook":
        if isinstance(_value_at(settings, keys), list):
            file.add(keys, None, value)
            return
        value = [value]
    while not isinstance(table := _value_at(settings, keys[:-1]), dict):
        keys, value = keys[:-1], {keys[-1]: value}
    if keys[-1] in table:
        if table[keys[-1]] and (keys != part.keys or part.kind == "hook"):
            raise ValueError(f'its "{keys[-1]}" is not what its agent expects')
        file.remove(keys)
    file.add(keys[:-1], keys[-1], value)


def _remove_emptied(file: "_JsonFile | _TomlFile", path: str, keys: Keys) -> None:
    while keys and _value_at(parse(path, file.text), keys) in ([], {}):
        file.remove(keys)
        keys = keys[:-1]


class _TomlFile:
    """The two edits, in TOML."""

    def __init__(self, text: bytes) -> None:
        self._document = tomlkit.parse(text.decode())

    @property
    def text(self) -> bytes:
        return self._document.as_string().encode()

    def _at(self, keys: Keys) -> Any:
        value: Any = self._document
        for key in keys:
            value = value[key]
        return value

    def remove(self, keys: Keys) -> None:
        del self._at(keys[:-1])[keys[-1]]

    def add(self, keys: Keys, name: str | None, value: object) -> None:
        if name is None:
            self._at(keys).append(value)
        else:
            self._at(keys)[name] = value


class _JsonFile:
    """The two edits, in JSON with comments. The parser says where things are, and only those bytes change."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._parser = Parser(Language(tree_sitter_json.language()))
        self._newline = b"\r\n" if b"\r\n" in text else b"\n"
        if not _members(self._parser.parse(text).root_node):
            self.text = (text.rstrip() + self._newline).lstrip() + b"{}" + self._newline

    def _member_at(self, keys: Keys) -> Node:
        """Return a pair of name and value, or an item of a list."""
        member = _members(self._parser.parse(self.text).root_node)[0]
        for key in keys:
            members = _members(_value_of(member))
            if isinstance(key, int):
                member = members[key]
            else:  # of two with one name, the last counts
                member = [each for each in members if self._name_of(each) == key][-1]
        return member

    def _name_of(self, pair: Node) -> object:
        name = pair.children[0]
        return json.loads(self.text[name.start_byte : name.end_byte].decode(errors="replace"))

    def remove(self, keys: Keys) -> None:
        member, text = self._member_at(keys), self.text
        siblings = member.parent.children if member.parent else []
        place = siblings.index(member)
        commas = [each for each in (*siblings[place:], *reversed(siblings[:place])) if each.type == ","]
        start, end = member.start_byte, member.end_byte
        # The space before it goes too, unless that ends a comment which would then swallow what follows.
        if siblings[place - 1].type != "comment" or text[end:].lstrip(b", \t").startswith(self._newline):
            start = siblings[place - 1].end_byte
            if text[start - 1 : start] == b"\r":
                start -= 1
        spans = [(start, end), *((comma.start_byte, comma.end_byte) for comma in commas[:1])]
        for start, end in sorted(spans, reverse=True):
            self.text = self.text[:start] + self.text[end:]

    def add(self, keys: Keys, name: str | None, value: object) -> None:
        holder, text = _value_of(self._member_at(keys)), self.text
        members, label = _members(holder), "" if name is None else f"{json.dumps(name)}: "
        if members and members[-1].start_point.row == holder.start_point.row:
            end = members[-1].end_byte
            self.text = text[:end] + f", {label}{json.dumps(value)}".encode() + text[end:]
            return
        outer = self._indent_of(holder)
        step = next((self._indent_of(each) for each in _members(self._member_at(()))), b"") or b"  "
        line_start = self._newline + (self._indent_of(members[-1]) if members else outer + step)
        new = line_start + (label + json.dumps(value, indent=step.decode())).encode().replace(b"\n", line_start)
        end = len(text[: holder.end_byte - 1].rstrip())  # behind any comment on the last member
        if not members and b"\n" not in text[end : holder.end_byte]:
            new += self._newline + outer
        comma_at = members[-1].end_byte if members else end
        self.text = text[:comma_at] + (b"," if members else b"") + text[comma_at:end] + new + text[end:]

    def _indent_of(self, node: Node) -> bytes:
        line = self.text[self.text.rfind(b"\n", 0, node.start_byte) + 1 : node.start_byte]
        return line[: len(line) - len(line.lstrip())]


def _members(holder: Node) -> list[Node]:
    return [child for child in holder.named_children if child.type != "comment"]


def _value_of(member: Node) -> Node:
    return member.child_by_field_name("value") or member
