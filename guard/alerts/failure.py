"""How every sender reports that a message did not get through."""


class NotSentError(Exception):
    """The cause is logged and shown, so it never holds a URL."""

    def __init__(self, cause: str, *, is_final: bool = False, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.cause, self.is_final, self.retry_after = cause, is_final, retry_after
