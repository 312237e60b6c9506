"""Every error that a user can meet. Each protocol maps `code` to its own statuses in one table."""

from typing import ClassVar


class SeqserveError(Exception):
    """Its message is a sentence that names the cause and the fix."""

    code: ClassVar[str] = "internal"


class InvalidRequest(SeqserveError):
    code = "invalid_request"


class Unauthenticated(SeqserveError):
    code = "unauthenticated"


class Forbidden(SeqserveError):
    code = "forbidden"


class NotFound(SeqserveError):
    code = "not_found"


class TooLarge(SeqserveError):
    code = "too_large"


class Overloaded(SeqserveError):
    code = "overloaded"
    retry_after = 1  # seconds


class QuotaExceeded(Overloaded):
    """The caller's tenant is over a quota. Clients see it as `Overloaded`, with a longer `Retry-After`."""

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class Internal(SeqserveError):
    code = "internal"


class Unavailable(SeqserveError):
    code = "unavailable"


class DeadlineExceeded(SeqserveError):
    code = "deadline_exceeded"


class ModelError(SeqserveError):
    """A model's files or configuration cannot be loaded."""

    code = "unavailable"


class ExportError(SeqserveError):
    """A checkpoint or a module cannot be exported. Nothing has been written."""

    code = "invalid_request"


_REQUEST_ERRORS = (
    InvalidRequest,
    Unauthenticated,
    Forbidden,
    NotFound,
    TooLarge,
    Overloaded,
    Unavailable,
    DeadlineExceeded,
)


def from_code(code: str, message: str) -> SeqserveError:
    """Rebuild an error that crossed a process boundary."""
    return next((kind for kind in _REQUEST_ERRORS if kind.code == code), Internal)(message)
