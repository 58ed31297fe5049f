"""An entry names its repository by id, since a path as shown can stand for two."""

import json
import sys

from stores import store_of

from guard.alerts.destinations import Target
from guard.alerts.message import Sender, compose, merge
from guard.alerts.outbox import Alert
from guard.core.records.settings import Destination

ORIGIN = Sender("laptop", "f" * 32)


def keys_in(entries):
    return [finding["key"] for entry in entries if entry["kind"] == "change" for finding in entry["findings"]]


def logged(lab, path):
    return [json.loads(line) for line in lab.guard("log", "--json", path).stdout.splitlines()]


def test_a_repository_at_home_is_not_the_global_config(lab):
    lab.sh("git init -q; guard protect --yes --no-gate", lab.home)
    lab.sh("git config core.pager planted; git config --global core.hooksPath /planted", lab.home)
    lab.findings(lab.home)
    own, users = lab.incidents()
    assert (keys_in([own]), keys_in([users]), users["repo_id"]) == (["core.pager"], ["core.hookspath"], "user")
    assert ["global git config" in compose(entry, ORIGIN).title for entry in (own, users)] == [False, True]
    elsewhere = Target("id", "label", Destination("desktop", repos=("/elsewhere",)))
    assert [elsewhere.wants(entry) for entry in (own, users)] == [False, True]
    assert merge([Alert.of(own), Alert.of(users)])["repo"] is None
    assert "global git config" in compose(merge([Alert.of(users)] * 2), ORIGIN).title
    assert keys_in(logged(lab, lab.home)) == ["core.pager"]
    code = "import guard; print(*(i.id for i in guard.incidents('.')))"
    assert lab.run([sys.executable, "-c", code], lab.home).stdout.split() == [own["id"]]


def test_two_paths_that_are_shown_alike_have_their_own_entries(lab):
    paths = {"core.pager": lab.top / "a\x1bb", "core.editor": lab.top / "a\\x1bb"}
    for key, path in paths.items():
        path.mkdir()
        lab.sh(f"git init -q; guard protect --yes --no-gate; git config {key} planted", path)
        lab.findings(path)
    assert len({entry["repo"] for entry in lab.incidents()}) == 1
    assert [keys_in(logged(lab, path)) for path in paths.values()] == [[key] for key in paths]


def test_an_entry_of_an_earlier_release_goes_by_its_path(lab, monkeypatch):
    lab.protect()
    journal = store_of(lab).journal
    own, users = (journal.append("notice", repo=str(path), detail="old") for path in (lab.main, lab.home))
    assert logged(lab, lab.main)[-1] == own and "repo_id" not in own
    monkeypatch.setenv("HOME", str(lab.home))
    assert ["global git config" in compose(entry, ORIGIN).title for entry in (own, users)] == [False, True]
