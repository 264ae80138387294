"""The methods that need only text, by the names that `fit --method` knows them by. A new one is listed here alone."""

from contextlib import suppress
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from unskew.errors import UnskewError

if TYPE_CHECKING:
    from unskew.head import Head
    from unskew_training.methods.scenes import TaskText

# By module and function, so that `--help` can list them without importing any.
_TEXT_METHODS = {
    "plain": "prompts:plain",
    "scenes": "prompts:scene_mixture",
    "prism": "prism:prism",
    "prism-mini": "projections:prism_mini",
    "orth-cali": "projections:orth_cali",
    "roboshot": "projections:roboshot",
    "keywords": "projections:keyword_prompts",
}
METHODS = ("auto", *_TEXT_METHODS)


def text_head(method: str, text: "TaskText") -> "Head":
    """Raises `UnskewError` if the task lacks a part that the method needs."""
    return resolve_name(f"{__package__}.{_TEXT_METHODS[method]}")(text)


def default_method(text: "TaskText") -> str:
    task = text.task
    if text.keywords and not task.has_subtypes:
        return "prism-mini"
    return "scenes" if task.has_subtypes or task.attributes else "plain"


def fitting_methods(text: "TaskText") -> dict[str, "Head"]:
    """A head by each method that the task has the parts for."""
    heads = {}
    for name in _TEXT_METHODS:
        with suppress(UnskewError):
            heads[name] = text_head(name, text)
    return heads
