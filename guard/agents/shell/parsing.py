"""Parses a script with tree-sitter, in bounded time.

The grammar is bash's, so PowerShell is respelled for it. Here-documents are taken out first, since the grammar
misreads many of the lines that begin one.
"""

import re
import time
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Point

from guard.agents.shell.command import UNFORESEEN_WORD, Budget

_BASH = Language(tree_sitter_bash.language())
_NAME = "__guard_here_document_{}__"
_MOST_TOKENS, _MOST_DOCUMENTS, _LONGEST_DELIMITER = 30_000, 500, 100

_IN_QUOTES = rb"""\\. | \$\(\(? | \$\{ | ["`]"""
_IN_BRACES = _IN_QUOTES + rb" | \}"
_IN_ARITHMETIC = _IN_QUOTES + rb" | [()]"
_IN_COMMANDS = (
    _IN_QUOTES
    + rb"""| \(\(? | [)\n] | '[^']*'? | \$'(?>(?:[^'\\]+|\\.)*)'? | (?<![^\s;&|(])\#[^\n]* | <<<
    | (?:(?<=\s)0)? << (?P<dash>-?) [ \t]* (?P<delimiter> (?>(?: [^\s;&|<>()'"`\\]+ | \\. | '[^']*' | "[^"]*" )+) )"""
)
# What each token opens: the token that closes it, and those that count inside.
_OPENED = {
    b'"': (b'"', _IN_QUOTES),
    b"${": (b"}", _IN_BRACES),
    b"`": (b"`", _IN_COMMANDS),
    b"(": (b")", _IN_COMMANDS),
    b"$(": (b")", _IN_COMMANDS),
}

# The parser's recovery from an error takes the square of a pipeline's length, and cannot be interrupted.
_MOST_PIPES = 2000
_MOST_NODES = 5000
_CHUNK_BYTES = 1024
_MOST_ROUNDS = 4
_STATEMENTS = (";", "command", "comment", "list", "pipeline", "redirected_statement", "variable_assignment")
_ON_ONE_LINE = ("command", "declaration_command", "file_redirect", "unset_command", "variable_assignments")

_POWERSHELL_TOKEN = r"""(?sx)
    (?P<here_string> @' .*? (?: \n'@ | \Z ) | @" .*? (?: \n"@ | \Z ) )
  | (?P<nothing> <\# .*? (?: \#> | \Z ) | (?<!\S) \# [^\n]*+ | `\r?\n | \r | (?<![^\s;(]) & (?=[ ]++\S) )
  | (?P<literal> ' [^']*+ '? )
  | (?P<string> " (?: [^"`] | `. )* "? )
  | (?P<escaped> `. )
  | \$ (?i: env ) : (?P<variable> \w++ ) (?P<assignment> [ ]*+ = [ ]*+ )?
  | (?P<word> [\w.\\/-]++ )
"""
_POWERSHELL_COMMANDS = {
    "chdir": "cd",
    "git.exe": "git",
    "pop-location": "popd",
    "push-location": "pushd",
    "set-location": "cd",
    "sl": "cd",
    "write-host": "echo",
    "write-output": "echo",
}


class HereDocument(NamedTuple):
    """A body, without the tabs that `<<-` takes off."""

    body: bytes
    is_expanded: bool


class Source(NamedTuple):
    """A script without its here-documents, and those by the names that stand for them."""

    text: bytes
    here_documents: dict[str, HereDocument]


class _Context(NamedTuple):
    """Quotes, brackets or a substitution."""

    closer: bytes
    tokens: bytes
    waiting: list[tuple[str, re.Match[bytes]]]  # the here-documents whose bodies follow this line


def without_here_documents(script: bytes, *, is_body: bool = False) -> tuple[Source, bool]:
    """Take the here-documents out of a script, and also return whether all of it was read.

    `<<END` becomes `<__guard_here_document_0__`, an ordinary redirection, and the body is kept aside.
    With `is_body`, the text is a body to expand, and is put in double quotes.
    """
    contexts = [_Context(b"", _IN_QUOTES if is_body else _IN_COMMANDS, [])]
    pieces, documents, position = list[bytes](), dict[str, HereDocument](), 0
    for _ in range(_MOST_TOKENS):
        context = contexts[-1]
        found = re.compile(context.tokens, re.VERBOSE | re.DOTALL).search(script, position)
        if found is None:
            text = b"".join((*pieces, script[position:]))
            return Source(b'"%b"' % text if is_body else text, documents), True
        pieces.append(script[position : found.start()])
        token, position = found[0], found.end()
        if found.lastgroup == "delimiter":
            if len(documents) == _MOST_DOCUMENTS or len(found["delimiter"]) > _LONGEST_DELIMITER:
                break
            name = _NAME.format(len(documents))
            documents[name] = HereDocument(b"", is_expanded=False)
            context.waiting.append((name, found))
            token = b"<" + name.encode()
        elif token == b"\n":
            for name, start in context.waiting:
                documents[name], position = _read_body(script, position, start, context.closer)
            context.waiting.clear()
        elif is_body and len(contexts) == 1 and token in (b'"', b'\\"'):
            token = b"".join(b"\\%c" % byte for byte in token)
        else:
            _enter_or_leave(contexts, token)
        pieces.append(token)
    return Source(b"".join(pieces), documents), False


def _enter_or_leave(contexts: list[_Context], token: bytes) -> None:
    context = contexts[-1]
    if token == context.closer:
        contexts.pop()
        if context.waiting is not contexts[-1].waiting:
            contexts[-1].waiting.extend(context.waiting)
    elif token in (b"((", b"$((") or (context.tokens == _IN_ARITHMETIC and token == b"("):
        contexts += (_Context(b")", _IN_ARITHMETIC, []) for _ in range(token.count(b"(")))  # where `<<` is a shift
    elif token in _OPENED:
        # A line break in a substitution does not end the line around it. One in a subshell does.
        contexts.append(_Context(*_OPENED[token], context.waiting if token == b"(" else []))


def _read_body(script: bytes, position: int, start: re.Match[bytes], closer: bytes) -> tuple[HereDocument, int]:
    """Return the body that begins at this position, and where the script goes on."""
    delimiter = re.sub(rb"""\\(.)|'([^']*)'|"([^"]*)\"""", rb"\1\2\3", start["delimiter"])
    is_expanded = delimiter == start["delimiter"]
    # Where the body is expanded, a line that continues the one before cannot end it.
    before = rb"(?<![^\\]\\\n)" if is_expanded else b""
    if start["dash"]:
        before += rb"\t*+"
    # bash also takes `END)` for the end, inside a substitution.
    after = rb"(?:\n|\Z|(?=%b))" % re.escape(closer or b"\n")
    end = re.compile(b"(?m)^" + before + re.escape(delimiter) + after).search(script, position)
    body_end, position_after = end.span() if end else (len(script), len(script))
    body = script[position:body_end]
    return HereDocument(re.sub(rb"(?m)^\t+", b"", body) if start["dash"] else body, is_expanded), position_after


def parse(script: str, budget: Budget) -> tuple[Source, list[Node], bool]:
    """Return the source, its statements, and whether those are all. An error or a limit ends them early."""
    whole = script.encode(errors="replace").replace(b"\0", UNFORESEEN_WORD.encode())
    source, is_whole = without_here_documents(whole) if b"<<" in whole else (Source(whole, {}), True)
    return _parse(source, budget, is_whole=is_whole)


def parse_body(body: bytes, budget: Budget) -> tuple[Source, Node | None]:
    """Parse a here-document that is to be expanded, as a string in double quotes. None if it is no such string."""
    source, is_whole = without_here_documents(body, is_body=True)
    if is_whole:
        source, statements, is_whole = _parse(source, budget, is_whole=True)
        if is_whole and len(statements) == 1 and not statements[0].has_error:
            return source, statements[0].named_children[0]
    return source, None


def _parse(whole: Source, budget: Budget, *, is_whole: bool) -> tuple[Source, list[Node], bool]:
    source = b"|".join(whole.text.split(b"|", _MOST_PIPES)[:_MOST_PIPES])
    is_whole = is_whole and len(source) == len(whole.text)
    for _ in range(_MOST_ROUNDS):
        parsed, (root, is_in_time) = source, _tree_of(source, budget)
        missed = sorted(_missed_line_ends(root, source))
        if not missed or not is_in_time:
            break
        source = b";".join(source[start:end] for start, end in pairwise([0, *missed, len(source)]))
    statements = list(islice(_before_any_error(root), _MOST_NODES))
    is_whole = is_whole and is_in_time and not missed and not root.is_error and len(statements) < _MOST_NODES
    is_whole = is_whole and not any(child.is_error for child in islice(_children(root), _MOST_NODES))
    statements = [node for node in statements if node.is_named and not (missed and node.end_byte > missed[0])]
    if not is_whole and statements and parsed[statements[-1].end_byte :][:1] not in (b"\n", b";"):
        statements.pop()  # it has lost its end
    return whole._replace(text=parsed), statements, is_whole


def _tree_of(source: bytes, budget: Budget) -> tuple[Node, bool]:
    started, is_in_time = time.thread_time(), True

    def read(offset: int, _: Point) -> bytes:
        nonlocal is_in_time
        is_in_time = time.thread_time() - started < budget.parse_seconds
        return source[offset : offset + _CHUNK_BYTES] if is_in_time else b""

    root = Parser(_BASH).parse(read).root_node
    budget.parse_seconds -= time.thread_time() - started
    return root, is_in_time


def _children(node: Node) -> Iterator[Node]:
    """Yield a node's children one at a time, since there may be a million."""
    cursor = node.walk()
    has_more = cursor.goto_first_child()
    while has_more and cursor.node:
        yield cursor.node
        has_more = cursor.goto_next_sibling()


def _before_any_error(node: Node) -> Iterator[Node]:
    # An error's node begins with the sound statements that came just before it.
    for child in _children(node):
        if child.is_error and not node.is_error:
            yield from (each for each in _before_any_error(child) if each.end_byte < child.end_byte)
        if child.is_error or (node.is_error and child.type not in _STATEMENTS):
            return
        yield child


def _missed_line_ends(root: Node, source: bytes) -> Iterator[int]:
    # After a long pipeline, and before a backslash, the grammar reads the next line as more words of a command.
    pending, left = [root], _MOST_NODES
    while pending and left > 0:
        node = pending.pop()
        children = [child for child in islice(_children(node), left) if child.type != "comment"]
        left -= len(children)
        pending += (child for child in children if child.start_point[0] != child.end_point[0])
        for before, after in pairwise(children) if node.type in _ON_ONE_LINE else ():
            if re.match(rb"(?:[ \t]|\\\n)*+(?:#.*)?\n", source[before.end_byte : after.start_byte + 1]):
                yield before.end_byte


def powershell_as_bash(script: str) -> str:
    """Spell a PowerShell script as bash would, so that its plain commands can be judged. The rest is unforeseen."""
    return re.sub(_POWERSHELL_TOKEN, _token_as_bash, script)


def _token_as_bash(token: re.Match[str]) -> str:
    text = token[0]
    if token["nothing"]:
        return " "
    if token["here_string"] or token["escaped"]:
        return UNFORESEEN_WORD
    if token["string"]:
        return UNFORESEEN_WORD if re.search(r"[`$]", text) else text.replace("\\", "/")
    if token["variable"]:
        return f"export {token['variable']}=" if token["assignment"] else f"${token['variable']}"
    if token["word"]:
        return _POWERSHELL_COMMANDS.get(text.lower(), text.replace("\\", "/"))
    return text
