"""One user's store, and the documents in it as the rest of guard knows them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from guard.core.errors import DamagedStoreError, GuardError, UsageError
from guard.core.model.baseline import Baseline
from guard.core.model.snapshot import Repo
from guard.core.text.redact import conceal
from guard.store.contents import Contents
from guard.store.documents import Approved, Documents
from guard.store.folders import Folders
from guard.store.keys import AroundWrite, Keys
from guard.store.locks import Locks
from guard.store.lost_writes import LostWrites
from guard.store.notes import Notes, Topic
from guard.store.pauses import Pauses
from guard.store.reverts import Reverts
from guard.system.files import read_regular

if TYPE_CHECKING:
    from guard.core.records.settings import Settings
    from guard.store.journal import Journal
    from guard.store.spool import Spool

USER = "user"
WATCHER_LOCK = "watcher"
_SETTINGS = "settings"
_MAX_SETTINGS_BYTES = 1 << 20
_COARSE_CLOCK_SECONDS = 0.01


class Store:
    """Creating one touches nothing on disk. `pinned` is the fingerprint that its key must descend from."""

    def __init__(self, folders: Folders | None = None, pinned: str = "") -> None:
        self.folders = folders = folders or Folders.of_user()
        self.keys = Keys(folders, pinned)
        self.locks = Locks(f"{folders.state}/locks")
        self.contents = Contents(f"{folders.data}/contents")
        repair = "Review the repository and sign it afresh with: guard protect"
        self.baselines = Approved("baseline", "baselines", repair, folders, self.keys)
        repair = "Review the settings and sign them afresh with: guard accept --settings"
        self.approved_settings = Approved("settings", "settings", repair, folders, self.keys)
        self.snapshots = Documents("snapshot", f"{folders.data}/snapshots", self.keys)
        self.seen = Documents("seen", f"{folders.data}/seen", self.keys)
        self.open_findings = Documents("open-findings", f"{folders.data}/open", self.keys)
        self.pauses = Pauses(f"{folders.data}/pauses", self.keys, self.locks)
        self.reverts = Reverts(f"{folders.state}/reverts")
        self.lost_writes = LostWrites(folders, self.keys)
        self.notices = Documents("notices", f"{folders.data}/notices", self.keys)
        self.quarantine = f"{folders.data}/quarantine"
        self._concealed_stamp: object = None

    @cached_property
    def journal(self) -> "Journal":
        from guard.store.journal import Journal  # a clean check needs no SQLite

        self.conceal_destinations()
        return Journal(self.folders, self.keys, self.spool)

    @cached_property
    def spool(self) -> "Spool":
        from guard.store.spool import Spool  # a clean check stays light

        return Spool(self.folders, self.keys)

    def notes(self, topic: Topic) -> Notes:
        return Notes(topic, self.folders, self.keys)

    def note_restore(self, repo_id: str) -> None:
        """Tell the watcher that what is about to vanish has been journalled by a command."""
        self.notes("restores").save(repo_id)

    def was_restored_since(self, repo_id: str, since: float) -> bool:
        restored = self.notes("restores").written_at(repo_id)
        # A time in the future was written before the clock was set back.
        return restored is not None and since - _COARSE_CLOCK_SECONDS <= restored <= time.time()

    def watcher_is_running(self) -> bool:
        return self.locks.is_held(WATCHER_LOCK)

    def baseline(self, repo_id: str) -> Baseline | None:
        """Return the repository's baseline, or None if it is not protected."""
        opened = self.baselines.load(repo_id)
        if opened is None or opened.body.get("retired"):
            return None
        return Baseline.from_json(opened.body, opened.digest)

    def repo_baselines(self) -> Iterator[Baseline | DamagedStoreError]:
        for repo_id in self.baselines.names():
            try:
                if repo_id != USER and (baseline := self.baseline(repo_id)):
                    yield baseline
            except DamagedStoreError as error:
                yield error

    def sound_repo_baselines(self) -> list[Baseline]:
        return [baseline for baseline in self.repo_baselines() if isinstance(baseline, Baseline)]

    def save_baseline(self, baseline: Baseline, key: Ed25519PrivateKey, around: AroundWrite = nullcontext) -> Baseline:
        with self._signing_with(key):
            digest = self.baselines.save(baseline.repo.id, baseline.repo.path, baseline.to_json(), key, around)
        return baseline._replace(digest=digest)

    @contextmanager
    def _signing_with(self, key: Ed25519PrivateKey) -> Iterator[None]:
        # A key that is rotated out while its holder thinks would sign something that never verifies.
        with self.locks.hold("keys"):
            self.keys.require_current(key)
            yield

    def set_passphrase(self, key: Ed25519PrivateKey, passphrase: str) -> None:
        with self._signing_with(key):
            self.keys.save_private("approval", key, passphrase)
            self.keys.remove_retired_keys()

    def retire_baseline(self, repo: Repo, key: Ed25519PrivateKey) -> None:
        """Signed like a baseline, so that a deleted file is never taken for `unprotect`."""
        with self._signing_with(key):
            self.baselines.save(repo.id, repo.path, {"retired": True, "repo": repo._asdict()}, key)
        self.pauses.end(repo.id)
        self.seen.remove(repo.id)
        self.open_findings.remove(repo.id)
        self.notices.remove(repo.id)

    def settings_on_disk(self) -> bytes:
        path = self.folders.settings_file
        try:
            return read_regular(path, _MAX_SETTINGS_BYTES, follow=True) if os.path.lexists(path) else b""
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.", "Make it a readable text file.") from None

    def approved_settings_text(self) -> bytes | None:
        """Return the approved text of the settings, or None before first use."""
        opened = self.approved_settings.load(_SETTINGS)
        return opened.body["text"].encode() if opened else None

    def conceal_destinations(self) -> None:
        """Keeps the approved URLs and secrets out of all that this process shows, journals or sends from now on."""
        stamp = self.approved_settings.stamp(_SETTINGS)
        if stamp == self._concealed_stamp:
            return
        with suppress(GuardError, OSError):  # damaged settings are reported by whoever needs them
            opened = self.approved_settings.load(_SETTINGS)
            if opened and "alerts" in opened.body["text"]:
                from guard.core.records.settings import parse_settings  # slow to import

                alerts = parse_settings(opened.body["text"].encode(), self.folders.settings_file).alerts
                sources = opened.body.get("sources", {})
                conceal(
                    (each.url or sources.get(each.url_file or f"${each.url_env}", "") for each in alerts),
                    (each.secret or sources.get(each.secret_file or f"${each.secret_env}", "") for each in alerts),
                )
            self._concealed_stamp = stamp

    def settings(self) -> "Settings":
        """The settings in force. Before first use, those in the file."""
        from guard.core.records.settings import parse_settings

        text = self.approved_settings_text()
        if text is None:
            text = b"" if self.baselines.names() else self.settings_on_disk()
        return parse_settings(text, self.folders.settings_file)


@contextmanager
def journalled_approval(store: Store, command: str, *, alert: bool = True, **fields: Any) -> Iterator[None]:
    """The block carries the approval out. It does not run unless the journal has taken the entry."""
    store.journal.append("approval", command=command, alert=alert, **fields)
    try:
        yield
    except (GuardError, OSError):
        about = {name: fields[name] for name in ("repo", "severity") if name in fields}
        with suppress(GuardError, OSError):  # the first error is the one to show
            detail = "it failed before it had taken full effect"
            store.journal.append("approval", command=command, detail=detail, part=True, alert=alert, **about)
        raise
