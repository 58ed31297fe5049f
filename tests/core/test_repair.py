from pathlib import Path

from guard.core.model.snapshot import Entry, Repo, Snapshot
from guard.git.repair import Repair


def test_a_new_file_is_announced_whole_and_before_it_is_in_place(tmp_path):
    folder, heard = tmp_path.resolve(), []

    def before_rename(temporary, final):
        heard.append((Path(temporary).read_bytes(), Path(temporary).stat().st_ino, final, Path(final).exists()))

    repair = Repair(Repo(str(folder)), Snapshot({}), lambda _, file: file.write(b"x"), [], before_rename=before_rename)
    repair.apply({"config": Entry("config", "file", 0o644), "link": Entry("hook", "link", link="config")})
    assert repair.failed == {}
    assert heard == [(b"x", (folder / "config").stat().st_ino, str(folder / "config"), False)]
