"""Documents signed with the watcher's key. They explain and assist, and never approve anything."""

from collections.abc import Mapping
from typing import Any

from guard.core.errors import DamagedStoreError
from guard.core.records.envelope import BadEnvelopeError, seal, unseal
from guard.store.approved import MAX_DOCUMENT_BYTES
from guard.store.keys import Keys
from guard.system.files import names_in, read_regular, remove_if_there, write_durably


class Documents:
    """One folder of documents that the watcher's key has signed."""

    def __init__(self, kind: str, folder: str, keys: Keys) -> None:
        self.folder = folder
        self._kind, self._keys = kind, keys

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}.json"

    def names(self) -> list[str]:
        return [name.removesuffix(".json") for name in names_in(self.folder) if name.endswith(".json")]

    def load(self, name: str) -> dict[str, Any] | None:
        try:
            data = read_regular(self.path(name), MAX_DOCUMENT_BYTES)
            body = unseal(self._kind, data, self._keys.last_good_keyring().watcher_keys).body
            if body.get("name") != name:
                raise BadEnvelopeError("belongs to something else")
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (BadEnvelopeError, OSError) as error:
            problem = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            raise DamagedStoreError(
                f"The {self._kind} {self.path(name)} {problem}.", "Run: guard log --check"
            ) from None
        return body

    def load_if_sound(self, name: str) -> dict[str, Any] | None:
        try:
            return self.load(name)
        except DamagedStoreError:
            return None

    def save(self, name: str, body: Mapping[str, Any]) -> str:
        """Returns the digest."""
        envelope, digest = seal(self._kind, {**body, "name": name}, self._keys.watcher_key())
        write_durably(self.path(name), envelope)
        return digest

    def remove(self, name: str) -> None:
        remove_if_there(self.path(name))
