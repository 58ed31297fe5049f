"""Exit statuses, streams, colour, help, and text from a repository."""

import json
import os
import re
import subprocess

import pytest
from lab import GUARD
from stores import PLANT_HOOK, second_repository, store_of

from guard import __version__
from guard.cli.main import cli

COMMANDS = cli.list_commands(None)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("verify", 3, "guard protect"),
        ("verify --all", 3, "No repository is protected"),
        ("verify ..", 3, "not in a git repository"),
        ("verify no/such", 2, "There is no no/such"),
        ("verify --all file", 2, "takes no PATH"),
        ("protect --mode loud", 2, "alert"),
        ("protect --scan ../run", 2, "no git repository below"),
        ("diff 0123456789", 2, "guard log"),
        ("diff . .", 2, "one path"),
        ("accept 0123456789 --yes", 2, "guard log"),
        ("accept --settings --always x", 2, "stand alone"),
        ("log -n 0", 2, "--limit"),
        ("completion csh", 2, "bash"),
        ("verfy", 2, "verfy"),
    ],
)
def test_mistake_goes_to_stderr_with_its_status_and_creates_no_store(lab, arguments, status, words):
    done = lab.guard(*arguments.split(), status=status)
    assert words in done.stderr and done.stdout == ""
    assert not lab.data.exists()


def test_looking_before_first_use_works_and_creates_no_store(lab):
    assert "guard protect" in lab.guard("status").stdout
    assert "empty" in lab.guard("log").stdout and lab.guard("log", "--json").stdout == ""
    assert "0 entries" in lab.guard("log", "--check").stdout
    assert not lab.data.exists() and not lab.state.exists()


def test_results_go_to_stdout_and_are_coloured_only_on_a_terminal(lab):
    lab.protect()
    lab.sh(PLANT_HOOK)
    for command in ("verify", "diff", "status", "log"):
        piped = lab.guard(command, status=None, env={"TERM": "xterm", "FORCE_COLOR": "1"})
        assert piped.stdout and "\x1b" not in piped.stdout and piped.stderr == ""
        assert "\x1b[31m" in lab.at_terminal(f"guard {command}", env={"TERM": "xterm"})[1]
    everything = "guard verify || guard diff || guard status; guard log; guard verify /"
    for plain in ({"TERM": "xterm", "NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert "\x1b" not in lab.at_terminal(everything, env=plain)[1]


def test_version_under_both_names(lab):
    for name in ("guard", "dotgit-guard"):
        assert lab.run([name, "--version"]).stdout == f"guard {__version__}\n"


def test_help_lists_every_command(lab):
    assert set(COMMANDS) <= set(re.findall(r"^  (\w+) ", lab.guard("-h").stdout, re.MULTILINE))


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples_that_use_only_real_options(name, capsys):
    def options_of(command):
        below = (option for inner in getattr(command, "commands", {}).values() for option in options_of(inner))
        return {*below, *(option for p in command.params for option in (*p.opts, *p.secondary_opts))}

    cli.main([name, "--help"], "guard", standalone_mode=False)
    examples = re.findall(rf"(?:^ +|&& |\| )guard {name}\b(.*)", capsys.readouterr().out, re.MULTILINE)
    used = {word for line in examples for word in re.split(r" -- | \| |  |\$\(| '", line)[0].split() if word[0] == "-"}
    assert examples and used <= options_of(cli.get_command(None, name))


@pytest.mark.parametrize("name", ["guard", "dotgit-guard"])
def test_bash_completes_commands_and_values(lab, name):
    script = f"""source <({name} completion bash); function=$(complete -p {name} | grep -o '_[a-z_]*')
    COMP_WORDS=({name} ver); COMP_CWORD=1; $function {name}
    COMP_WORDS=({name} protect --mode r); COMP_CWORD=3; $function {name}; echo "${{COMPREPLY[@]}}" """
    assert lab.run(["bash", "-c", script]).stdout == "verify revert\n"


def test_other_shells_get_their_own_script(lab):
    assert "compdef" in lab.guard("completion", "zsh").stdout
    assert "--command guard" in lab.guard("completion", "fish").stdout


def test_hostile_names_stay_text_and_the_suggested_command_works(lab):
    repo = second_repository(lab, os.fsdecode(b"[red]$(touch ran)\x1b[2J\n\xff'x"))
    shown = lab.protect(repo).stdout
    (repo / ".git/hooks" / os.fsdecode(b"\x1b]0;t\x07\xfe\xe2\x80\xae")).write_bytes(b"\x1b[2J\r\x9b\n")
    lab.run(["git", "config", "x.\x1b[2J.y", "\x1b[2J\nforged line"], repo)
    for command in (["verify", "--all"], ["diff", repo], ["status"], ["log"], ["log", "--json"], ["status", "--json"]):
        done = lab.guard(*command, status=None)
        assert "[red]$(touch ran)" in done.stdout
        shown += done.stdout + done.stderr
    assert shown.replace("\n", "").isprintable() and "\nforged" not in shown and "\ufffd" not in shown
    suggested = re.search("Undo it: (.*?)   ", shown)[1]
    lab.run(["bash", "-c", suggested], lab.top)
    lab.guard("verify", repo)
    lab.guard("accept", lab.incidents()[-1]["id"], "--yes")
    lab.guard("verify", repo)


def test_output_survives_a_locale_without_unicode(lab):
    lab.protect()
    lab.sh("git config user.name Zoë")
    ascii_only = {"LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "user.name" in lab.guard("diff", status=1, env=ascii_only).stdout
    assert json.loads(lab.guard("verify", "--json", status=1, env=ascii_only).stdout)["ok"] is False


@pytest.mark.parametrize("command", ["log", "verify", "status"])
def test_closed_pipe_ends_quietly_and_is_not_taken_for_findings(lab, command):
    lab.protect()
    store_of(lab).journal.append_all([{"kind": "watcher", "detail": "x" * 200}] * 500)
    reading, writing = os.pipe()
    os.close(reading)
    with lab.start([GUARD, command], stdout=writing, stderr=subprocess.PIPE) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_output_to_a_full_disk_is_exit_3(lab):
    lab.protect()
    assert "No space left" in lab.sh("guard verify > /dev/full", status=3).stderr


def test_working_folder_that_was_deleted(lab):
    lab.protect()
    assert "Internal" not in lab.sh("mkdir gone; cd gone; rmdir ../gone; guard verify", status=3).stderr
    lab.sh('mkdir gone; cd gone; rmdir ../gone; guard verify "$MAIN"')
