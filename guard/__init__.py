"""guard keeps git's hooks and config as a person approved them.

The names in `__all__` are its Python interface; see docs/python.md. They load on first use, since every commit
imports this file.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from guard.api import (
        FindingInfo,
        GuardError,
        IncidentInfo,
        NotProtectedError,
        RepoStatus,
        RestoreResult,
        StatusResult,
        VerifyResult,
        Writer,
        incidents,
        restore,
        status,
        verify,
    )

__version__ = "0.3.0"
__all__ = [
    "FindingInfo", "GuardError", "IncidentInfo", "NotProtectedError", "RepoStatus", "RestoreResult", "StatusResult",
    "VerifyResult", "Writer", "incidents", "restore", "status", "verify",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'guard' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module("guard.api"), name)
