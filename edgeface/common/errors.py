"""The base class of user-facing errors, and the subclasses that several packages raise."""

from typing import ClassVar


class EdgefaceError(Exception):
    """An error that the user can fix. The message names the cause.

    `code` identifies the error type, and `values` has the offending values by name, so that
    no caller has to parse the message. Neither the message nor `values` may contain a secret.
    """

    code: ClassVar[str] = "error"

    def __init__(self, message: str, /, **values: object) -> None:
        super().__init__(message)
        self.values = values


class UsageError(EdgefaceError):
    """The command-line arguments are invalid or incompatible. The exit status is 2."""

    code = "usage"


class InvalidValueError(EdgefaceError):
    """A parameter or field has a value that is not allowed."""

    code = "invalid_value"


class LimitExceededError(EdgefaceError):
    """An input exceeds a stated limit of size, count or rate."""

    code = "limit_exceeded"


class InvalidFileError(EdgefaceError):
    """A file is unreadable, corrupt or in an unexpected format."""

    code = "invalid_file"


class MissingResourceError(EdgefaceError):
    """A required file, directory, key, device or program does not exist."""

    code = "missing_resource"


class InvalidStateError(EdgefaceError):
    """The request is valid, but the current state does not allow it."""

    code = "invalid_state"


class NotPermittedError(EdgefaceError):
    """The caller lacks a privilege, or its signature or passphrase is not accepted."""

    code = "not_permitted"


class UnsupportedPlatformError(EdgefaceError):
    """The operation is not available on this operating system or installation."""

    code = "unsupported_platform"


class OperationFailedError(EdgefaceError):
    """A subprocess, a system call or a step of a larger operation failed."""

    code = "operation_failed"
