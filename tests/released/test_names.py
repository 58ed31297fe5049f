"""Every name and flag of the first release, as listed in the fixtures, still takes the same call."""

import importlib
import inspect
from functools import reduce
from pathlib import Path

import click
import pytest

from guard.cli import main

pytestmark = pytest.mark.quick

FIXTURES = Path(__file__).parents[1] / "fixtures"


def released(name):
    return (FIXTURES / f"released-{name}.txt").read_text().splitlines()


def takes_the_same_call(thing, old):
    """`old` reads like a signature, with `=` after each parameter that has a default."""
    new = inspect.signature(thing).parameters
    words = [word for word in old.split(", ") if word]
    first_starred = next((index for index, word in enumerate(words) if word[0] == "*"), len(words))
    in_order = [word.rstrip("=") for word in words[:first_starred]]
    required = {
        name for name, p in new.items() if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    }
    return (
        list(new)[: len(in_order)] == in_order
        and {word.strip("*=") for word in words if word != "*"} <= set(new)
        and required <= set(words)
    )


def is_kept(line):
    path, has_signature, parameters = line.removesuffix(")").partition("(")
    module, _, name = path.partition(":")
    try:
        thing = reduce(getattr, name.split("."), importlib.import_module(module))
    except (ImportError, AttributeError):
        return False
    return not has_signature or takes_the_same_call(thing, parameters)


def flags(command, words):
    yield words
    for parameter in command.params:
        yield from (f"{words} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def test_every_released_name_takes_the_same_call():
    assert [line for line in released("names") if not is_kept(line)] == []


def test_a_lost_name_or_a_changed_call_would_be_noticed():
    assert not is_kept("guard.core.shell:never_there(text)")
    assert not is_kept("guard.core.shell:quote(another_name)")
    assert not is_kept("guard.core.shell:quote()")


def test_every_released_flag_is_there():
    root = next(thing for thing in vars(main).values() if isinstance(thing, click.Group))
    assert set(released("flags")) - set(flags(root, "guard")) == set()
