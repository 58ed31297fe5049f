"""Seeded properties of comparing and undoing. Real git is the judge of what a file means."""

import itertools
import subprocess

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from guard.core.config import editing as config_text
from guard.core.rules import patterns
from guard.core.syntax.keys import by_key
from guard.git.run import _RecentConfigs, listed_config, parse_config

branches = st.sampled_from(["next", "task", "a.b", 'q"x\\', "ü/n", "Next"])
words = st.text('ab #;"\\=\n[]é', max_size=6)
routine_edits = st.one_of(
    st.tuples(branches.map("branch.{}.remote".format), st.sampled_from(["origin", None])),
    st.tuples(branches.map("branch.{}.merge".format), st.sampled_from(["refs/heads/a", "refs/pull/1/head", None])),
    st.tuples(branches.map("branch.{}.description".format), words),
    st.sampled_from(
        [
            ("branch.stacked.remote", "."),
            ("a.B.c", "note"),
            ("maintenance.auto", "false"),
            ("lfs.repositoryformatversion", "0"),
        ]
    ),
)
HARMFUL_KEYS = ["core.hookspath", "core.bare", "user.email", "alias.x", "remote.origin.url", "include.path", "a.B.cmd"]
harmful_edits = st.tuples(
    st.sampled_from(HARMFUL_KEYS) | branches.map("branch.{}.mergeoptions".format),
    st.none() | words.map("x{}".format),
    st.booleans(),
)
APPROVED = """\
# kept by hand
[core]
\trepositoryformatversion = 0
\tbare = false ; not bare
[user] email = work@example.com
[include]
\tpath = absent
[remote "origin"]
\turl = https://example.com/app.git

[branch "next"]
\tremote = origin
\tmerge = refs/heads/next
[CORE]
\tabbrev = 12"""


def git_config(path, *arguments):
    done = subprocess.run(["git", "config", "--file", path, *arguments], cwd="/", capture_output=True)
    assert done.returncode in (0, 5), done.stderr  # 5: there was nothing to unset
    return done.stdout


def edit(path, key, value, as_another=False):
    how = "--unset-all" if value is None else "--add" if as_another else "--replace-all"
    git_config(path, how, "--", key, *([] if value is None else [value]))


def meaning(path):
    records = git_config(path, "--list", "-z").split(b"\0")
    return by_key(record.partition(b"\n")[::2] for record in records)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=st.lists(routine_edits | harmful_edits, min_size=1, max_size=8), line_end=st.sampled_from(["\n", "\r\n"]))
def test_restore_keeps_exactly_the_routine_edits(lab, direct, edits, line_end):
    config, only_routine = lab.git_dir / "config", lab.top / "only-routine"
    if not only_routine.exists():
        config.write_text(APPROVED)
        direct.protect()
    for path in (config, only_routine):
        path.write_text(APPROVED.replace("\n", line_end))
    for one in edits:
        for path in (config, only_routine) if len(one) == 2 else (config,):
            edit(path, *one)
    is_tampered = meaning(config) != meaning(only_routine)

    assert bool(direct.findings()) or not is_tampered
    direct.restore()
    assert meaning(config) == meaning(only_routine)
    assert "# kept by hand" in config.read_text() and direct.findings() == []
    if is_tampered and all(len(one) == 3 for one in edits):
        assert config.read_bytes() == APPROVED.encode()


@given(edits=st.lists(routine_edits | harmful_edits, min_size=1, max_size=6))
def test_a_config_with_many_branches_is_edited_as_exactly_as_a_small_one(tmp_path_factory, edits):
    many = "".join(f'[branch "b{n}"]\n\tremote = origin # {n}\n' for n in range(300))
    approved = APPROVED.replace('[remote "origin"]', many + '[remote "origin"]') + "\n" + many.replace('"b', '"c')
    config, only_routine = (tmp_path_factory.mktemp("config") / "config" for _ in range(2))
    for path in (config, only_routine):
        path.write_text(approved)
    for one in edits:
        for path in (config, only_routine) if len(one) == 2 else (config,):
            edit(path, *one)
    keys = {one[0] for one in edits if len(one) == 3}
    config.write_bytes(config_text.transplant_keys(keys, approved.encode(), config.read_bytes(), parse_config))
    assert meaning(config) == meaning(only_routine) and many in config.read_text()
    assert config.read_text() == approved or any(len(one) == 2 for one in edits)


FRAGMENTS = [
    *(
        b"[a]",
        b"[A]\n",
        b'[a "x"]\n',
        b"[a.X]\n",
        b'[a "\\"\\\\"]\n',
        b'[a ""]',
        b'[a "k\0"]\n',
        b"[include]\npath=p\n",
    ),
    *(b"k=1\n", b"K = 2 # note\n", b"j\n", b'j = " ; "\r\n', b"k=\\\n", b"j=a\\\n  b\n", b"k=1 #\\\n", b"k=\xff\n"),
    *(b"; note\n", b"\n", b"\r\n", b"\t"),
]
config_texts = st.builds(
    lambda start, parts, end: start + b"".join(parts) + end,
    st.sampled_from([b"", b"\xef\xbb\xbf", b"[a]\n"]),
    st.lists(st.sampled_from(FRAGMENTS), max_size=8),
    st.sampled_from([b"", b"k=last", b"k=last\\", b"# open"]),
)


@settings(max_examples=150)
@given(source=config_texts, onto=config_texts, choice=st.lists(st.booleans(), min_size=1))
@example(source=b"k=1\n[a]\nk=1\n", onto=b"[a]\nj=1\n", choice=[True, False])
@example(source=b'[a "\0"]k=1\n[a "K\0"]k=1\n', onto=b"[b]j\n", choice=[True, True, False])
def test_keys_move_between_any_two_texts_that_git_accepts(source, onto, choice):
    if parse_config(source) is None or parse_config(onto) is None:
        assert parse_config(config_text.salvage(onto, parse_config)) is not None
        return
    theirs, ours = by_key(parse_config(source)), by_key(parse_config(onto))
    keys = set(itertools.compress(sorted({*theirs, *ours}), itertools.cycle(choice)))
    result = parse_config(config_text.transplant_keys(keys, source, onto, parse_config))
    assert by_key(result) == {k: v for k, v in ours.items() if k not in keys} | {k: theirs[k] for k in keys & {*theirs}}

    added = (("hook.x.command", 'a "b" \\ # c'),)
    assert parse_config(config_text.with_items(onto, added)) == (*parse_config(onto), *added)


AWKWARD_TEXTS = [b"end\n[a]k\n", b"[a]k=1\r", b"[a]k\r", b"[a]k=\\\r", b'[a]k="\\', b'[a]k="a\r']


@given(texts=st.lists(config_texts | st.sampled_from(AWKWARD_TEXTS), max_size=3))
@example(texts=[b"[a]k\r", b"[a]k=\\\r"])
def test_files_parsed_together_read_as_each_does_alone(texts):
    together = _RecentConfigs()
    together.parse_ahead(texts)
    assert [together.parse(text) for text in texts] == [_RecentConfigs().parse(text) for text in texts]


EXCLUDE_LINES = [
    b"a",
    b"a ",
    b"a\\ ",
    b"a\r",
    b"!a",
    b"*",
    b"!b",
    b" b",
    b"#a",
    b"\\#a",
    b"",
    b"\xef\xbb\xbfa",
    b".aider*",
]
exclude_texts = st.lists(st.sampled_from(EXCLUDE_LINES), max_size=4).map(b"\n".join)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(approved=exclude_texts, added=exclude_texts)
def test_excludes_that_guard_takes_for_equal_hide_the_same_files(lab, approved, added):
    for name in ("a", "a ", "b", " b", "#a", "\ufeffa"):
        (lab.main / name).touch()

    def shown_with(text):
        (lab.git_dir / "info/exclude").write_bytes(text)
        return lab.run(["git", "ls-files", "-zo", "--exclude-standard"]).stdout

    for tampered in (added, approved + b"\n" + added):
        restored = patterns.transplant_excludes(approved, tampered)
        assert patterns.exclude_patterns(restored) == patterns.exclude_patterns(approved)
        is_silent = patterns.exclude_patterns(tampered) == patterns.exclude_patterns(approved)
        assert shown_with(tampered if is_silent else restored) == shown_with(approved)


ODD_LINES = ["  [indented]", "[a] k = v", "k = v \\", 'k = "open', "[broken", "# [comment]", "[b]\r", "\ufeff[c]", "k"]


@given(odd=st.dictionaries(st.integers(0, 600), st.sampled_from(ODD_LINES), max_size=3))
def test_a_large_config_that_is_read_in_parts_means_what_git_says(odd):
    text = "".join(f'[branch "b{n}"]\n\tremote = origin\n' + (f"{odd[n]}\n" if n in odd else "") for n in range(600))
    listing = ["git", "config", "--file", "-", "-z", "--list"]
    done = subprocess.run(listing, input=text.encode(), capture_output=True, cwd="/")
    assert parse_config(text.encode()) == (None if done.returncode else listed_config(done.stdout))


url_globs = st.lists(st.sampled_from(["a", "*", "**", "a*", "?", "[ab]", "a**"]), min_size=1, max_size=3).map("/".join)


@given(glob=url_globs, url=st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=3).map("/".join))
def test_an_address_meets_a_condition_as_it_does_for_git(tmp_path_factory, glob, url):
    folder = tmp_path_factory.mktemp("condition")
    (folder / "included").write_text("[is]\nmet\n")
    (folder / "config").write_text(
        f'[remote "r"]\nurl={url}\n[includeIf "hasconfig:remote.*.url:{glob}"]\npath=included\n'
    )
    assert patterns.matches_glob(url, glob) == (b"is.met" in git_config(folder / "config", "--includes", "--list"))
