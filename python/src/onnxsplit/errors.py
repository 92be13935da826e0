"""One exception for each exit code of the command, and one for devices that fail."""

from typing import Any

from .results import Comparison, DoesNotFit


class Error(Exception):
    """The base of all the others. By itself it means that the command crashed or was killed."""

    def __init__(self, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}  # the command's JSON document


class _VerdictError(Error, AssertionError):
    @property
    def comparison(self) -> Comparison:
        """The evidence."""
        return Comparison.from_json(self.details["check"])


class DifferentError(_VerdictError):
    """Exit code 1: the two sides compute different things."""


class BadInputError(Error, ValueError):
    """Exit code 2: a bad option, model or input."""


class DoesNotFitError(Error):
    """Exit code 3: the model is too large for its devices."""

    @property
    def remedy(self) -> DoesNotFit:
        """What is too large, and what would do."""
        return DoesNotFit.from_json(self.details["does_not_fit"])


class UndecidedError(_VerdictError):
    """Exit code 4: the check could show neither that the sides are equal, nor that they differ."""


class DeviceError(Error):
    """A device of a Pipeline could not load or run a stage, or has died."""


class SessionLostError(DeviceError):
    """A run failed after it had changed some of its session's state. Reset the session, or give it all state."""


BY_EXIT_CODE: dict[int, type[Error]] = {1: DifferentError, 2: BadInputError, 3: DoesNotFitError, 4: UndecidedError}
