"""Expected failures. Each carries its exit status and the next thing to do."""


class GuardError(Exception):
    """guard cannot check or do what was asked."""

    status = 3

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix


class UsageError(GuardError):
    status = 2


class RefusedError(GuardError):
    status = 4


class NotProtectedError(GuardError):
    """No baseline was signed for this repository, or it was retired."""


class DamagedStoreError(GuardError):
    """Something in the store is missing, forged, replayed or unreadable."""


class RepositoryGoneError(GuardError):
    """No git directory stands at the protected path."""


class RepositoryReplacedError(GuardError):
    """Another repository has taken the protected path."""
