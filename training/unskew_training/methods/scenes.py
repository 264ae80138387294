"""A task's sentences, embedded: its prompts, and its scenes, which put every class and subtype into every context."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Self

import numpy as np

from unskew.head import Head
from unskew.output import SUBJECTS, TEMPLATES
from unskew.prompts import LabelPrompts, negated, ranked_templates
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array, unit
from unskew.support.notices import notice
from unskew.task import Task, fill
from unskew_training import knowledge
from unskew_training.defaults import MAX_SCENES

Embed = Callable[[Sequence[str]], Array]


@dataclass(frozen=True)
class SceneContext:
    kind: str
    value: str
    phrase: str
    template: str

    def sentence(self, subject: str) -> str:
        return fill(self.template, subject, self.phrase)


@dataclass(frozen=True)
class Scenes:
    """`vectors[c]` is (class c's subjects, contexts, d). All classes share the contexts, so that a context cancels."""

    contexts: list[SceneContext]
    vectors: list[Array]

    def columns(self, kind: str, value: str) -> list[int]:
        return [index for index, each in enumerate(self.contexts) if (each.kind, each.value) == (kind, value)]

    def values(self, kind: str) -> list[str]:
        return list(dict.fromkeys(context.value for context in self.contexts if context.kind == kind))

    def contrasting_contexts(self) -> Array:
        """Index pairs (n, 2) of contexts that differ in their attribute's value and nothing else."""
        pairs = [
            (i, j)
            for i, one in enumerate(self.contexts)
            for j, other in enumerate(self.contexts[:i])
            if (one.kind, one.template) == (other.kind, other.template) and one.value != other.value
        ]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class TaskText:
    """A task together with the means to embed its sentences. `keywords` are an audit's, as bare words."""

    task: Task
    embed: Embed
    scale: float
    seed: int = 0
    max_scenes: int = MAX_SCENES
    keywords: tuple[str, ...] = ()
    # Whether the encoder can read a sentence whole.
    fits: Callable[[str], bool] = bool

    @classmethod
    def on(
        cls, embedder: Embedder, task: Task, seed: int = 0, max_scenes: int = MAX_SCENES, keywords: tuple[str, ...] = ()
    ) -> Self:
        return cls(task, embedder.sentences, embedder.scale, seed, max_scenes, keywords, embedder.fits)

    def prompts(self, images: Array | None = None) -> LabelPrompts:
        """The wording of the class names. Where not every template can be afforded, `images` say which go first."""
        templates = list(knowledge.templates().values()) if images is None else best_templates(self.embed, images)
        names = list(map(self.task.wording, self.task.labels))
        return LabelPrompts.of(names, self.task.template, templates, knowledge.subjects(), self.fits, self.max_scenes)

    @cached_property
    def class_vectors(self) -> Array:
        return unit(self.embed([fill(self.task.template, self.task.wording(label)) for label in self.task.labels]))

    @cached_property
    def scenes(self) -> Scenes:
        contexts, subjects = choose_scenes(self.task, self.max_scenes)
        vectors = self.embed([each.sentence(name) for names in subjects for name in names for each in contexts])
        by_subject = vectors.reshape(-1, len(contexts), vectors.shape[1])
        return Scenes(contexts, np.split(by_subject, np.cumsum([len(names) for names in subjects])[:-1]))


def choose_scenes(task: Task, cap: int) -> tuple[list[SceneContext], list[list[str]]]:
    """Return the contexts and each class's subjects: all of them, or the first ones that fit within `cap` scenes.

    Phrases go before subtypes do. Every class keeps its own name and every attribute value a phrase, even where that
    exceeds the cap. A task with no attributes has one context, its template.
    """
    by_value = [
        [SceneContext(kind, value, phrase, template) for template in task.scenes for phrase in phrases]
        for kind, values in task.attributes.items()
        for value, phrases in values.items()
    ] or [[SceneContext("", "", "", task.template)]]
    # An encoder reads past a negation, so such a name stays out of the scenes if subtypes can stand in for it.
    subjects = [names[bool(negated(names[0]) and names[1:]) :] for names in map(task.subjects, task.labels)]
    subject_count, context_count = sum(map(len, subjects)), sum(map(len, by_value))
    if subject_count * context_count <= cap:
        return [context for contexts in by_value for context in contexts], subjects

    in_turn = [context for turn in zip_longest(*by_value) for context in turn if context]
    contexts = in_turn[: max(cap // subject_count, len(by_value))]
    sizes = np.array([len(names) for names in subjects])
    most = max((m for m in range(1, sizes.max() + 1) if np.minimum(sizes, m).sum() * len(contexts) <= cap), default=1)
    subjects = [names[:most] for names in subjects]
    kept = sum(map(len, subjects))
    notice(
        f"The task has {subject_count * context_count:,} scenes; using {kept * len(contexts):,} (see --max-scenes): "
        f"every attribute value, the first {len(contexts)} of {context_count} phrasings, "
        f"and {kept - len(subjects)} of {subject_count - len(subjects)} subtypes."
    )
    return contexts, subjects


def built_in_heads(embed: Embed, scale: float) -> dict[str, Head]:
    """The text that does not depend on any label. A bundle keeps it, and words later labels by it."""
    return {
        TEMPLATES: _template_picker(embed, scale),
        SUBJECTS: Head.from_banks(knowledge.subjects(), embed(knowledge.subjects()), scale),
    }


def best_templates(embed: Embed, images: Array) -> list[str]:
    """The built-in templates, first those for the kinds of picture that these images are most like."""
    return ranked_templates(_template_picker(embed, 1.0), images)


def _template_picker(embed: Embed, scale: float) -> Head:
    templates = knowledge.templates()
    return Head.from_banks(list(templates.values()), embed(list(templates)), scale)


def show_people(embed: Embed, images: Array) -> bool:
    return not set(best_templates(embed, images)[:2]).isdisjoint(knowledge.templates(of_people=True).values())
