import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from guard.cli.main import cli
from guard.cli.man_pages import man_pages


@pytest.mark.needs("mandoc")
def test_the_wheel_holds_a_sound_page_for_every_command(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    pages = {path.stem: path for path in tmp_path.glob("*.data/data/share/man/man1/*.1")}
    assert pages.keys() >= {"guard", "guard-alerts-add", *(f"guard-{name}" for name in cli.list_commands(None))}
    lint = subprocess.run(["mandoc", "-Tlint", "-Wwarning", *pages.values()], capture_output=True, text=True)
    assert (lint.returncode, lint.stdout) == (0, "")


@pytest.mark.quick
def test_a_page_has_the_options_and_keeps_the_lines_of_examples():
    page = man_pages()["guard-protect.1"]
    assert "\\fB\\-\\-scan DIR\\fR\n" in page and "\b" not in page
    assert ".nf\nExamples:\n  guard protect\n  guard protect \\-\\-mode alert\n" in page
