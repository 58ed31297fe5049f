"""Every command and flag that a release offered is still there."""

from pathlib import Path

import click
import pytest

from guard.cli import main

pytestmark = pytest.mark.quick

RELEASED = Path(__file__).parents[1] / "fixtures/released-flags.txt"


def flags(command, words):
    yield words
    for parameter in command.params:
        yield from (f"{words} {flag}" for flag in parameter.opts + parameter.secondary_opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def test_every_released_flag_is_there():
    root = next(thing for thing in vars(main).values() if isinstance(thing, click.Group))
    assert set(RELEASED.read_text().splitlines()) - set(flags(root, "guard")) == set()
