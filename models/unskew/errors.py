"""Errors that a user can act on. Each message is one line that names the cause."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UnskewError(Exception):
    """Bad input or a bad environment, as opposed to a bug."""


class ArgumentError(UnskewError, ValueError):
    """An argument cannot be used. A command reports it as wrong usage of the flag with that name."""

    def __init__(self, argument: str, cause: str) -> None:
        super().__init__(argument, cause)
        self.argument, self.cause = argument, cause

    def __str__(self) -> str:
        return f"{self.argument}: {self.cause}"


class MissingExtraError(UnskewError, ModuleNotFoundError):
    """A package that comes with one of the extras is not installed."""


class NoCudaError(UnskewError):
    """CUDA was asked for and the graph did not get it."""


class ImageError(UnskewError):
    """An image cannot be read."""


class TooLargeError(ImageError):
    """An image is past the limit on bytes or pixels."""


class MissingPartError(UnskewError):
    """The bundle lacks the graph or head that was asked for."""


class LabelError(UnskewError):
    """A label or phrase cannot be embedded as it stands."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def describe_invalid(error: "ValidationError") -> str:
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
    return f"{place}: {cause}" if place else cause


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
