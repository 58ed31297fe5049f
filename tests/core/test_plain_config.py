"""What guard reads of a config without git is exactly what git reads."""

import itertools
import subprocess

import pytest

from guard.core.config.editing import plain_listing, render
from guard.core.rules.gate import config_items

pytestmark = pytest.mark.quick

LINES = [b"[Core]", b'[a "B c"]', b"\tKey", b"\tk = ", b"\tk = a  b", b'\tk = " a;"', b"\tk = a\\tb", b"# c", b""]
SPECIAL = [bytes([byte]) for byte in b' \t\r\n\0"\\#;=[].-nb\x0b\x85\xa0']


def gits_listing(text):
    done = subprocess.run(["git", "config", "-f", "-", "-z", "--list"], input=text, capture_output=True, cwd="/")
    return None if done.returncode else done.stdout


def slips_of(line, letters):
    """With one letter put in, put in another's place, or left out."""
    places = range(len(line) + 1)
    return {line[:n] + letter + line[n + drop :] for n in places for drop in (0, 1) for letter in (b"", *letters)}


@pytest.mark.parametrize("line", LINES)
def test_no_slip_in_a_line_is_read_otherwise_than_by_git(line):
    slips = slips_of(line, [bytes([byte]) for byte in range(256)])
    slips |= {twice for once in slips_of(line, SPECIAL) for twice in slips_of(once, SPECIAL)}
    # The key that follows shows a line that git would continue, and which section a header opens.
    texts = [b"[before]\n%b\nafter = 1\n" % slip for slip in sorted(slips)]
    taken = {text: listing for text in texts if (listing := plain_listing(text)) is not None}
    assert 100 < len(taken) < len(texts)
    assert b"".join(taken.values()).split(b"\0") == gits_listing(b"".join(taken)).split(b"\0")


def test_what_git_and_the_gate_write_needs_no_git(tmp_path):
    path = tmp_path / "config"
    values = ["", "José", " padded ", 'say "hi"; # now', "a\\b\tc\nd", "https://example.com/a.git"]
    for key, value in itertools.product(("user.Name", "branch.Fix/ü.x.merge"), values):
        subprocess.run(["git", "config", "-f", path, "--add", key, value], check=True, cwd="/")
    text = path.read_bytes() + render(config_items())
    assert plain_listing(text) == gits_listing(text) is not None


@pytest.mark.parametrize("text", [b"k = 1\n", b"[a]\nk = 1", b"[a]\nk = 1\r\n", b"\xef\xbb\xbf[a]\n", b"[a] k = 1\n"])
def test_any_other_form_is_left_to_git(text):
    assert plain_listing(text) is None
