"""The methods that need only text, by the names that `fit --method` knows them by."""

from collections.abc import Callable
from contextlib import suppress

from unskew.errors import UnskewError
from unskew.head import Head
from unskew_training.methods import projections, prompts
from unskew_training.methods.prism import prism
from unskew_training.methods.scenes import TaskText

TEXT_METHODS: dict[str, Callable[[TaskText], Head]] = {
    "plain": prompts.plain,
    "scenes": prompts.scene_mixture,
    "prism": prism,
    "prism-mini": projections.prism_mini,
    "orth-cali": projections.orth_cali,
    "roboshot": projections.roboshot,
    "keywords": projections.keyword_prompts,
}


def default_method(text: TaskText) -> str:
    """The mixture draws its strength from subtypes. With bare class names it can fall below plain."""
    task = text.task
    if not task.attributes:
        return "plain"
    if any(spec.subtypes for spec in task.classes.values()) or not len(text.scenes.contrasting_contexts()):
        return "scenes"
    return "prism-mini" if text.keywords else "prism"


def fitting_methods(text: TaskText) -> dict[str, Head]:
    """A head by each method that the task has the parts for."""
    heads = {"plain": prompts.plain(text)}
    if text.task.attributes:
        heads["scenes"] = prompts.scene_mixture(text)
        for name in ("prism", "prism-mini", "orth-cali", "roboshot"):
            with suppress(UnskewError):
                heads[name] = TEXT_METHODS[name](text)
    return heads
