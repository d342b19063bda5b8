"""The one exception that becomes an HTTP refusal."""


class Refusal(Exception):
    """`code` is stable, `message` says what to do, and `details` join them in the JSON reply."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        retry_after_s: float | None = None,
        details: dict[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after_s = retry_after_s
        self.details = details or {}
