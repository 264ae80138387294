"""What the log knows of a model, and which of its models are of one task. Where several could be meant, none is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, Self

from ruamel.yaml import YAML

from unskew.bundle import Bundle
from unskew.data.values import Vocabulary
from unskew.errors import UnskewError, listed
from unskew.support.names import fold
from unskew.task import Task


@dataclass(frozen=True)
class ModelInfo:
    """What the log keeps of a bundle, to take labels for it and report on it after it has been replaced.

    `task` is the task's name, which schema version 1 did not keep. `error_bound` is the manifest's, as JSON.
    Without `stores_inferred`, the log only counts the model's inferred attributes, and keeps none beside an id.
    """

    id: str
    wordings: dict[str, str]
    attributes: list[str]
    has_plain: bool
    task: str | None = None
    error_bound: dict[str, Any] | None = None
    stores_inferred: bool = True

    @classmethod
    def of(cls, bundle: Bundle, infer_attribute: bool | None = None) -> Self:
        """`infer_attribute` is the user's setting. Without one, what may describe a person is not stored."""
        task = bundle.task
        wordings = {label: task.wording(label) for label in bundle.labels}
        attributes, bound = list(task.attributes.get(task.kind() or "", {})), bundle.manifest.error_bound
        stored_bound = bound.model_dump(mode="json") if bound else None
        stores_inferred = describes_surroundings(task) if infer_attribute is None else infer_attribute
        return cls(bundle.id, wordings, attributes, bool(bundle.plain), task.name, stored_bound, stores_inferred)

    def shares_task(self, other: "ModelInfo") -> bool:
        """Whether one may be the other's successor: the same name, and the same classes but for added ones."""
        names_agree = self.task == other.task or None in (self.task, other.task)
        mine, theirs = self.wordings.keys(), other.wordings.keys()
        return names_agree and (mine <= theirs or theirs <= mine)

    def is_same_task(self, other: "ModelInfo") -> bool:
        """As `shares_task`, but a model with no name gets no benefit of the doubt."""
        return self.id == other.id or (self.task == other.task and self.shares_task(other))

    @property
    def classes(self) -> list[str]:
        return list(self.wordings)

    @cached_property
    def class_names(self) -> Vocabulary:
        """An id wins over another class's wording."""
        by_wording = {fold(wording): label for label, wording in self.wordings.items()}
        return Vocabulary(by_wording | {fold(label): label for label in self.wordings})


def are_one_task(models: Sequence[ModelInfo]) -> bool:
    """Two models that each added a class of their own are still of the task that they both succeed."""
    if len({model.task for model in models if model.task}) > 1:
        return False
    return not models or any(all(map(model.shares_task, models)) for model in models)


def models_of_task(known: Sequence[ModelInfo], name: str | None) -> list[ModelInfo]:
    """The models of the task with this name, or with a model of this id, in their order. None is for the only task."""
    if name is None:
        if not are_one_task(known):
            raise UnskewError(f"the log has several tasks, {named_tasks(known)}; name one with --task")
        return list(known)
    if by_id := [model for model in known if model.id == name]:
        found = [model for model in known if model.is_same_task(by_id[0])]
    else:
        found = [model for model in known if model.task == name]
        found = found or [model for model in known if model.task and fold(model.task) == fold(name)]
        if not found:
            raise UnskewError(f"the log has no task {name!r}; it has {named_tasks(known) or 'no predictions yet'}")
        if not are_one_task(found):
            classes = "; ".join(f"{model.id} has {listed(model.classes, 3)}" for model in found[:8])
            raise UnskewError(f"several tasks are named {name!r}, so give --task a model's id: {classes}")
    # Schema version 1 kept no names, so its models belong to a task only if no other could claim them.
    others = [model for model in known if model.task and model not in found]
    return [
        model
        for model in known
        if model in found or (any(map(model.shares_task, found)) and not any(map(model.shares_task, others)))
    ]


def named_tasks(models: Sequence[ModelInfo]) -> str:
    """For a message: what `--task` would take for each."""
    clear = {model.task for model in models if are_one_task([each for each in models if each.task == model.task])}
    return listed(sorted({model.task if model.task and model.task in clear else model.id for model in models}))


def describes_surroundings(task: Task) -> bool:
    """Whether the attribute that the log groups by is known to describe a photo's surroundings, and so no person.

    What may describe a person cannot be listed, in every wording and language. So the harmless words are listed
    instead, and an attribute with any other word is taken to be personal.
    """
    subjects, modifiers = _vocabulary()
    for value, phrases in task.attributes.get(task.kind() or "", {}).items():
        words = [_words(phrase) for phrase in phrases]
        # A modifier alone, such as "dark", could be said of anything.
        if any(each.isdisjoint(subjects) for each in words) or not _words(value).union(*words) <= subjects | modifiers:
            return False
    return True


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.casefold()))


@cache
def _vocabulary() -> tuple[set[str], set[str]]:
    lists = YAML(typ="safe").load((files(__package__) / "surroundings.yaml").read_text(encoding="utf-8"))
    subjects = {word + plural for word in lists["subjects"].split() for plural in ("", "s", "es")}
    return subjects, set(lists["modifiers"].split())
