"""The methods that need only text, by the names that `fit --method` knows them by. A new one is listed here alone."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from unskew_training.methods.scenes import TaskText
    from unskew_training.methods.steps import Step

# By module and class, so that `--help` can list them without importing any.
_TEXT_METHODS = {
    "plain": "prompts:Plain",
    "templates": "prompts:TemplateMixture",
    "scenes": "prompts:SceneMixture",
    "prism": "prism:Prism",
    "prism-mini": "projections:PrismMini",
    "orth-cali": "projections:OrthCali",
    "roboshot": "projections:RoboShot",
    "keywords": "projections:KeywordPrompts",
}
METHODS = ("auto", *_TEXT_METHODS)


def text_methods() -> dict[str, "Step"]:
    """Each raises `UnskewError` for a task that lacks a part which it needs."""
    return {name: resolve_name(f"{__package__}.{home}")() for name, home in _TEXT_METHODS.items()}


def default_method(text: "TaskText") -> str:
    from unskew.prompts import negations

    task = text.task
    if text.keywords and not task.has_subtypes:
        return "prism-mini"
    # Scenes would read past a negation, unless subtypes stand in for it.
    wordings = {task.wording(label): spec for label, spec in task.classes.items()}
    is_bare_question = any(not wordings[name].subtypes for name in negations(list(wordings)))
    return "scenes" if (task.has_subtypes or task.attributes) and not is_bare_question else names_method(text)


def names_method(text: "TaskText") -> str:
    """For the class names alone. A template of the task's own, or very many classes, leave each just one prompt."""
    return "templates" if any(bank[1:] for bank in text.prompts().banks()) else "plain"
