"""Expected failures. Each carries its exit status and the next thing to do."""


class GuardError(Exception):
    """guard cannot check or do what was asked."""

    status = 3

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


class UsageError(GuardError):
    """The command line or the settings are wrong."""

    status = 2


class BadArgumentError(UsageError, ValueError):
    """A function of the Python interface was given something that it cannot use."""


class RefusedError(GuardError):
    """The caller may not do this, or has said no."""

    status = 4


class NotProtectedError(GuardError):
    """No baseline was signed for this repository, or it was retired."""


class DamagedStoreError(GuardError):
    """Something in the store is missing, forged, replayed or unreadable."""


class RepositoryGoneError(GuardError):
    """No git directory stands at the protected path."""


class RepositoryReplacedError(GuardError):
    """Another repository has taken the protected path."""


def explained(error: OSError) -> GuardError:
    """Return an error of the system's as one with a cause and a fix."""
    from guard.core.text.redact import safe_text  # every command imports this module

    where = f"{error.filename}: " if error.filename else ""
    fix = "Check that it exists, that you may use it and that its disk has room; then try again."
    return GuardError(safe_text(f"{where}{error.strerror or error}."), fix)


class NotSentError(Exception):
    """The cause is logged and shown, so it never holds a URL."""

    def __init__(self, cause: str, *, is_final: bool = False, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.cause, self.is_final, self.retry_after = cause, is_final, retry_after
