"""Takes here-documents out of a script before it is parsed, since the grammar misreads many lines that begin one.

`<<END` becomes `<__guard_here_document_0__`, an ordinary redirection, and the body is kept aside.
"""

import re
from typing import NamedTuple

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
    """Also whether that is all of it. With `is_body`, the text is a body to expand, and is put in double quotes."""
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
        contexts += [_Context(b")", _IN_ARITHMETIC, [])] * token.count(b"(")  # where `<<` is a shift
    elif token in _OPENED:
        # A line break in a substitution does not end the line around it. One in a subshell does.
        contexts.append(_Context(*_OPENED[token], context.waiting if token == b"(" else []))


def _read_body(script: bytes, position: int, start: re.Match[bytes], closer: bytes) -> tuple[HereDocument, int]:
    """The body that begins at this position, and where the script goes on."""
    delimiter = re.sub(rb"""\\(.)|'([^']*)'|"([^"]*)\"""", rb"\1\2\3", start["delimiter"])
    is_expanded = delimiter == start["delimiter"]
    before = rb"(?<![^\\]\\\n)" * is_expanded + rb"\t*+" * bool(start["dash"])
    # bash also takes `END)` for the end, inside a substitution.
    after = rb"(?:\n|\Z|(?=%b))" % re.escape(closer or b"\n")
    end = re.compile(b"(?m)^" + before + re.escape(delimiter) + after).search(script, position)
    body_end, position_after = end.span() if end else (len(script), len(script))
    body = script[position:body_end]
    return HereDocument(re.sub(rb"(?m)^\t+", b"", body) if start["dash"] else body, is_expanded), position_after
