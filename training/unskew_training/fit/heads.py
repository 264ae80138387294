"""From a task, and whatever images there are, to a bundle's heads."""

from dataclasses import dataclass

from unskew.errors import UnskewError
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training.methods import prompts
from unskew_training.methods.bias_check import Pair, check_bias
from unskew_training.methods.catalogue import default_method, fitting_methods, text_head
from unskew_training.methods.scenes import TaskText
from unskew_training.methods.selection import Selection, select
from unskew_training.methods.self_training import self_train

_SELF_TRAINED = "+self-training"


@dataclass(frozen=True)
class Fitted:
    """`method` is the text method that `head` started from."""

    method: str
    head: Head
    self_trained: bool
    selection: Selection | None


def check_method(method: str, task: Task) -> None:
    """Call before any slow work."""
    has_contrasts = method == "roboshot" and (task.contrasts.harmful or task.contrasts.helpful)
    has_subtypes = method == "scenes" and task.has_subtypes
    if method not in ("auto", "plain") and not (task.attributes or has_contrasts or has_subtypes):
        raise UnskewError(f"--method {method} needs `attributes` in the task; write them, or run `unskew draft`")


def side_heads(text: TaskText) -> dict[str, Head]:
    """`plain`, a head for each kind of attribute that has two values, and the first kind's again as `attribute`."""
    heads = {"plain": prompts.plain(text)}
    for kind in text.task.attributes:
        if head := prompts.attribute_mixture(text, kind):
            heads[f"attribute.{kind}"] = head
            if kind == text.task.kind():
                heads["attribute"] = head
    return heads


def fit_main(
    text: TaskText, method: str, attribute: Head | None, labelled: Sample | None, unlabelled: Array | None
) -> Fitted:
    """With labels, `auto` lets every method compete, and self-training must earn its place too."""
    name = default_method(text) if method == "auto" else method
    # First, so that a scene too long for the encoder is reported and not taken for a method that does not apply.
    starts = {name: text_head(name, text)}
    if labelled and method == "auto":
        starts = fitting_methods(text)
    chosen, selection = name, None
    if unlabelled is not None:
        chosen += _SELF_TRAINED
        starts[chosen] = self_train(starts[name], attribute, unlabelled)
    if labelled:
        selection = select(starts, dict.fromkeys([name, chosen]), labelled, text.seed)
        chosen = selection.chosen.method
    head = selection.head if selection else starts[chosen]
    return Fitted(chosen.removesuffix(_SELF_TRAINED), head, chosen.endswith(_SELF_TRAINED), selection)


def bias_check(text: TaskText, method: str) -> list[Pair]:
    """Of the text method alone: what was fitted to images does not carry over to sentences."""
    return check_bias(text, prompts.plain(text), text_head(method, text)) if text.task.attributes else []
