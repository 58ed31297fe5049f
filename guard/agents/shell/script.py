"""Follows a script statement by statement, and hands each command and each redirection to a `Machine`.

A branch is followed unless it is known not to run. A function is followed where it is called.
"""

import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from typing import NamedTuple, Protocol

from tree_sitter import Node

from guard.agents.shell.command import SILENT, UNFORESEEN, UNFORESEEN_WORD, Budget, Command, NotUnderstoodError, Result
from guard.agents.shell.parsing import HereDocument, Source, parse, parse_body
from guard.agents.shell.words import Words
from guard.core.syntax.git_command import split_options

_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_CHAINS = ("list", "pipeline", "negated_command")
_BLOCKS = ("compound_statement", "do_group", "else_clause")
_IN_BACKGROUND = re.compile(rb" {0,3}&(?!&)")
_MOST_CHILDREN = 5000
_HOMES = ("HOME", "XDG_CONFIG_HOME")


class Machine(Protocol):
    """What a script acts on."""

    budget: Budget
    environment: Mapping[str, str]
    stays_running: bool  # set once something goes on in the background

    def run(self, command: Command) -> Result: ...

    def read(self, folder: str, path: str) -> str: ...

    def write(self, folder: str, path: str, text: str, *, append: bool) -> None: ...

    def folder_at(self, folder: str, path: str) -> str:
        """Return where `cd` would lead, or nothing if that cannot be told."""

    def is_surely_no_folder(self, folder: str, path: str) -> bool:
        """Whether `cd` would fail."""

    def may_move_the_shell(self, sourced: str) -> bool:
        """Whether the folder and HOME are in doubt once this file, which is not followed, has been sourced."""


class _Exit(Exception):
    """The shell, or the function, ends here."""


class _Output(NamedTuple):
    """Where a redirection sends a descriptor."""

    descriptor: str
    path: str
    appends: bool


def _parts(chain: Node) -> list[Node]:
    return [child for child in chain.named_children if child.type != "comment"]


class Shell:
    """One shell process: its folder, variables and functions."""

    def __init__(self, machine: Machine, started_by: Command) -> None:
        """The words of `started_by` are `$0`, `$1` and so on."""
        self._machine, self._source = machine, Source(b"", {})
        self._folder, self._arguments = started_by.folder, started_by.argv
        self._earlier_folders: tuple[str, ...] = ()
        self._variables, self._exported = dict(started_by.variables), set(started_by.variables)
        self._functions: dict[str, tuple[Source, Node]] = {}
        self._stdin = started_by.stdin
        self._doubts = 0  # how many of the branches around this point may not run

    def run(self, script: str) -> Result:
        try:
            return self._evaluate(script)
        except _Exit:
            return Result()

    def _evaluate(self, script: str) -> Result:
        self._machine.budget.spend(10, script)
        outer, (self._source, statements, is_whole) = self._source, parse(script, self._machine.budget)
        result = self._sequence(statements)
        if not is_whole:
            raise NotUnderstoodError
        self._source = outer
        return result

    @property
    def _words(self) -> Words:
        text, budget = self._source.text, self._machine.budget
        return Words(text, self._folder, self._arguments, self._value_of, self._output_of, budget)

    def _value_of(self, name: str) -> str | None:
        if name == "PWD":
            return self._folder or UNFORESEEN
        return self._variables.get(name, self._machine.environment.get(name))

    def _output_of(self, substitution: Node) -> str:
        return self._in_subshell(substitution.named_children, self._stdin).output

    def _in_subshell(self, statements: Sequence[Node], stdin: str, redirects: Sequence[Node] = ()) -> Result:
        self._machine.budget.spend(1 + len(self._variables) // 50)
        inner = copy(self)
        inner._variables, inner._exported = dict(self._variables), set(self._exported)
        inner._functions = dict(self._functions)
        inner._stdin, inner._doubts = stdin, 0
        try:
            return inner._statement(statements[0], redirects) if redirects else inner._sequence(statements)
        except _Exit:
            return Result()

    def _sequence(self, statements: Sequence[Node]) -> Result:
        results = [self._statement(node) for node in statements if node.type != "comment"] or [SILENT]
        output = "".join(result.output for result in results)
        self._machine.budget.spend(0, output)
        return Result(output, results[-1].succeeds)

    def _statement(self, node: Node, redirects: Sequence[Node] = ()) -> Result:
        self._machine.budget.spend()
        # After a syntax error, what the parser takes for commands may be quoted text.
        if (node.has_error and node.type not in (*_CHAINS, *_BLOCKS)) or node.child_count > _MOST_CHILDREN:
            raise NotUnderstoodError
        if _IN_BACKGROUND.match(self._source.text, node.end_byte):
            self._machine.stays_running = True
        if node.type == "redirected_statement":
            body = node.child_by_field_name("body")
            own = [*(child for child in node.named_children if child.type in _REDIRECTS), *redirects]
            return self._statement(body, own) if body else self._redirected(None, own)
        if node.type in _CHAINS:
            # The parser hangs a redirection on the whole chain, where the shell gives it to the last command.
            return self._chain(node, redirects)
        for index, pipeline in enumerate(redirects):
            if pipeline.type == "pipeline":  # see `_chain`
                output = self._in_subshell([node], self._stdin, redirects[:index]).output
                return self._pipeline(_parts(pipeline)[1:], output, redirects[index + 1 :])
        own = [child for child in node.named_children if child.type in _REDIRECTS] if node.type == "command" else []
        return self._redirected(node, [*own, *redirects])

    def _chain(self, node: Node, redirects: Sequence[Node]) -> Result:
        parts = _parts(node)
        if node.type == "negated_command":
            result = self._statement(parts[0], redirects)
            return result._replace(succeeds=None if result.succeeds is None else not result.succeeds)
        if node.type == "pipeline":
            if parts[0].type == "redirected_statement" and parts[0].children[0].type == "list":
                # The parser pipes the whole of `a && b <x | c`. Like the redirection, the pipe is for `b` alone.
                return self._statement(parts[0], [node, *redirects])
            return self._pipeline(parts, self._stdin, redirects)
        # A loop, since a long list nests as deep as it is long.
        links = []
        while node.type == "list":
            self._machine.budget.spend()
            first, operator, *_, last = (child for child in node.children if child.type != "comment")
            links.append((operator.type, last, redirects))
            node, redirects = first, ()
        result = self._statement(node)
        for operator_, last, own in reversed(links):
            result = self._joined(result, operator_, last, own)
        return result

    def _pipeline(self, stages: Sequence[Node], stdin: str, redirects: Sequence[Node]) -> Result:
        result = Result(stdin)
        for stage in stages:
            result = self._in_subshell([stage], result.output, redirects if stage is stages[-1] else ())
        return result

    def _joined(self, left: Result, operator: str, right: Node, redirects: Sequence[Node]) -> Result:
        if left.succeeds is (operator == "||"):
            return left
        if left.succeeds is not None:
            result = self._statement(right, redirects)
            return result._replace(output=left.output + result.output)
        # What follows `&&` is taken to run, since whatever comes after it counts on that.
        result = self._perhaps([right], redirects, keeps_state=operator == "&&")
        return Result(left.output + result.output if operator == "&&" else UNFORESEEN)

    def _perhaps(
        self, statements: Sequence[Node], redirects: Sequence[Node] = (), *, keeps_state: bool = False
    ) -> Result:
        """Follow a branch that may not run. What it sets is unknown afterwards."""
        self._machine.budget.spend(1 + len(self._variables) // 50)
        folder, variables = self._folder, dict(self._variables)
        self._doubts += 1
        result = self._statement(statements[0], redirects) if redirects else self._sequence(statements)
        self._doubts -= 1
        if not keeps_state:
            self._folder = folder if folder == self._folder else ""
            self._variables = {n: v if variables.get(n) == v else UNFORESEEN for n, v in self._variables.items()}
        return result

    def _redirected(self, node: Node | None, redirects: Sequence[Node]) -> Result:
        outer_stdin, folder = self._stdin, self._folder
        more_words: list[Node] = []
        outputs: list[_Output] = []
        for redirect in redirects:
            # The parser takes the words after a redirection for more destinations.
            more_words += redirect.children_by_field_name("destination")[1:]
            if output := self._open(redirect):
                outputs.append(output)
        result = self._plain(node, more_words) if node else SILENT
        self._stdin = outer_stdin
        for output in outputs:
            text = UNFORESEEN
            if output.descriptor == "1":
                text, result = result.output, result._replace(output="")
            self._machine.write(folder, output.path, text, append=output.appends)
        return result

    def _open(self, redirect: Node) -> _Output | None:
        """Take a redirection's input, or return where it sends an output."""
        words = self._words
        if redirect.type == "heredoc_redirect":
            raise NotUnderstoodError  # one that was not taken out may have been misread
        if redirect.type == "herestring_redirect":
            self._stdin = words.one(redirect.named_children[-1]) + "\n"
            return None
        destinations = redirect.children_by_field_name("destination")
        if not destinations:
            return None
        path = next(iter(words.fields(destinations[:1])), UNFORESEEN)
        operator = next(child.type for child in redirect.children if not child.is_named)
        descriptor = words.one(redirect.child_by_field_name("descriptor"))
        if ">" in operator:
            is_copy = operator == ">&" and path.isdigit()
            return _Output(descriptor or "1", os.devnull if is_copy else path, operator.endswith(">>"))
        if operator == "<":
            document = self._source.here_documents.get(path)
            text = self._text_of(document) if document else self._machine.read(self._folder, path)
            if descriptor in ("", "0"):
                self._stdin = text
        return None

    def _text_of(self, document: HereDocument) -> str:
        self._machine.budget.spend(1 + len(document.body) // 1000)
        if not document.is_expanded or not re.search(rb"[$`\\]", document.body):
            return document.body.decode(errors="replace").replace(UNFORESEEN_WORD, UNFORESEEN)
        inner = copy(self)
        inner._source, string = parse_body(document.body, self._machine.budget)
        return inner._words.one(string) if string else UNFORESEEN

    def _plain(self, node: Node, more_words: Sequence[Node]) -> Result:
        children = node.named_children
        match node.type:
            case "command":
                return self._command(children, more_words)
            case "variable_assignment" | "variable_assignments":
                for assignment in children if node.type == "variable_assignments" else [node]:
                    self._variables |= self._assigned(assignment)
            case "declaration_command" | "unset_command":
                self._declare(node)
            case "subshell":
                return self._in_subshell(children, self._stdin)
            case "compound_statement" | "do_group" | "else_clause":
                return self._sequence(children)
            case "function_definition":
                self._functions[self._words.text(children[0])] = self._source, node.child_by_field_name("body") or node
            case "if_statement":
                return self._if(node.children)
            case "for_statement":
                return self._for(node)
            case "while_statement" | "c_style_for_statement":
                if node.type == "while_statement":
                    self._sequence([child for child in children if child.type != "do_group"])
                return Result() if self._perhaps(children[-1:]).output else SILENT
            case "case_statement":
                for item in (child for child in children if child.type == "case_item"):
                    patterns = item.children_by_field_name("value")
                    self._perhaps([child for child in item.named_children if child not in patterns])
                return Result()
            case "test_command":
                return self._test(children)
            case _:
                return Result()
        return SILENT

    def _assigned(self, assignment: Node) -> dict[str, str]:
        name, operator, *value = assignment.children
        words = self._words
        before = self._variables.get(words.text(name), UNFORESEEN) if operator.type == "+=" else ""
        return {words.text(name): before + words.one(value[0] if value else None)}

    def _declare(self, node: Node) -> None:
        keyword, flags = node.children[0].type, ""
        for child in node.named_children:
            if child.type == "variable_assignment":
                assigned = self._assigned(child)
            else:
                name, has_value, value = self._words.one(child).partition("=")
                if name.startswith("-"):
                    flags += name
                    continue
                if not has_value and keyword != "unset":
                    value = self._value_of(name) or ""
                assigned = {name: value}
            self._variables |= assigned
            if keyword == "unset" or (keyword == "export" and "n" in flags):
                self._exported -= assigned.keys()
            elif keyword == "export" or "x" in flags:
                self._exported |= assigned.keys()

    def _if(self, children: Sequence[Node]) -> Result:
        """Follow the children of an `if`, or those of an `elif` with the clauses that follow it."""
        then = next(index for index, child in enumerate(children) if child.type == "then")
        rest = [child for child in children[then:] if child.is_named]
        others = [child for child in rest if child.type in ("elif_clause", "else_clause")]
        body = rest[: len(rest) - len(others)]
        holds = self._sequence([child for child in children[:then] if child.is_named]).succeeds
        if holds:
            return self._sequence(body)
        if holds is None:
            self._perhaps(body)
        result = SILENT
        if others and others[0].type == "elif_clause":
            doubts = self._doubts
            if holds is None:
                self._doubts += 1
            result = self._if([*others[0].children, *others[1:]])
            self._doubts = doubts
        elif others:
            result = self._perhaps(others) if holds is None else self._sequence(others)
        return Result() if holds is None else result

    def _for(self, node: Node) -> Result:
        name, values = self._words.text(node.named_children[0]), node.children_by_field_name("value")
        outputs = []
        for value in self._words.fields(values) if values else self._arguments[1:]:
            self._variables[name] = value
            outputs.append(self._perhaps(node.named_children[-1:], keeps_state=True).output)
        return Result("".join(outputs))

    def _test(self, children: Sequence[Node]) -> Result:
        """Answer `[ -f x ]` and `[ ! -f x ]`, which often guard a write."""
        words: list[str] = []
        while len(children) == 1 and children[0].type == "unary_expression":
            words.append(self._words.text(children[0].children[0]))
            children = children[0].children[1:]
        if not words or len(children) != 1:
            return SILENT
        return self._machine.run(Command(("test", *words, self._words.one(children[0])), self._folder, {}))

    def _command(self, children: Sequence[Node], more_words: Sequence[Node]) -> Result:
        own = [child for child in children if child.type == "variable_assignment"]
        nodes = [child for child in children if child.type not in ("variable_assignment", *_REDIRECTS)]
        argv = self._words.fields([*nodes, *more_words])
        self._machine.budget.spend(len(self._exported) // 50)
        variables = {name: self._variables.get(name, "") for name in self._exported}
        for assignment in own:
            variables |= self._assigned(assignment)
        if argv[:2] in (["builtin", "cd"], ["command", "cd"]):
            del argv[0]
        if not argv:
            return SILENT
        if argv[0] in self._functions:
            return self._call(argv, variables)
        if built_in := self._built_in(argv):
            return built_in
        result = self._machine.run(Command(tuple(argv), self._folder, variables, self._stdin))
        if argv[0] in ("source", ".") and self._machine.may_move_the_shell("".join(argv[1:2])):
            self._folder = ""
            self._forget_home()
        return result

    def _forget_home(self) -> None:
        self._variables |= dict.fromkeys(_HOMES, UNFORESEEN)
        self._exported.update(_HOMES)

    def _call(self, argv: Sequence[str], variables: Mapping[str, str]) -> Result:
        """Call a function in a shell of its own, so that its variables stay there. Only `cd` and HOME carry over."""
        inner = Shell(self._machine, Command(tuple(argv), self._folder, variables, self._stdin))
        inner._variables = self._variables | inner._variables
        home = inner._value_of("HOME")
        # Without itself, so that `git() { command git "$@"; }` and recursion both end.
        inner._functions = {name: body for name, body in self._functions.items() if name != argv[0]}
        self._machine.budget.spend(10 + (len(self._functions) + len(self._variables)) // 50)
        inner._source, body = self._functions[argv[0]]
        try:
            return inner._statement(body)
        except _Exit:
            return Result()
        finally:
            self._folder = inner._folder
            if inner._value_of("HOME") != home:
                self._forget_home()

    def _built_in(self, argv: Sequence[str]) -> Result | None:
        name, operands = argv[0], split_options(argv[1:]).operands
        if name == "eval":
            return self._evaluate(" ".join(argv[1:]))
        if name in ("exit", "return") and not self._doubts:
            raise _Exit
        if name == "popd" or (name == "cd" and operands == ["-"]):
            *earlier, self._folder = self._earlier_folders or ("",)
            self._earlier_folders = tuple(earlier)
        elif name in ("cd", "pushd"):
            path = operands[0] if operands else self._value_of("HOME") or UNFORESEEN
            if self._machine.is_surely_no_folder(self._folder, path) and not self._value_of("CDPATH"):
                return Result("", False)
            kept = self._earlier_folders[-20:] if name == "pushd" else ()
            self._earlier_folders = (*kept, self._folder)
            self._folder = self._machine.folder_at(self._folder, path)
        elif name in ("read", "mapfile", "getopts"):
            self._variables |= dict.fromkeys(operands, UNFORESEEN)
        elif name == "shift":
            left = (UNFORESEEN,) * 9 if operands else self._arguments[2:]
            self._arguments = (*self._arguments[:1], *left)
        elif name not in ("exit", "return", "set", "trap", "wait", "break", "continue", "umask"):
            return None
        return SILENT
