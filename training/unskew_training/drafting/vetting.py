"""From a proposal to a task, keeping what the text encoder, and the user's images if there are any, bear out."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from unskew.support.arrays import Array, unit
from unskew.support.names import fold
from unskew.task import ClassSpec, Task, fill
from unskew_training.drafting.attributes import choose_attributes
from unskew_training.drafting.grounding import grounded
from unskew_training.drafting.interview import Proposal
from unskew_training.drafting.wording import choose_template, is_of_people, meaning, opposites
from unskew_training.methods.negation import negated
from unskew_training.methods.scenes import Embed

_MOST_SUBTYPES = 20
# A cosine between prompts. With SigLIP, plurals and respellings lie above it.
_SAME = 0.985
# How far a subtype must lean to its class, where 0 is midway to the nearest rival and 1 is the class itself.
_LEAST_LEAN = 0.15


def vetted_task(bare: Task, proposal: Proposal, embed: Embed, scale: float, images: Array | None = None) -> Task:
    of_people = is_of_people(proposal, embed, images)
    template = choose_template(bare, proposal, of_people=of_people)

    def prompts(names: Sequence[str]) -> Array:
        return embed([fill(template, name) for name in names])

    subjects = _offered(bare, proposal, prompts)
    # A negated name is no guide to its class, and its opposites have been checked already.
    positive = {label: names for label, names in subjects.items() if not negated(names[0])}
    if len(positive) > 1:
        subjects |= _leaning_to_their_class(positive, prompts)
    else:
        contraries = [each for label, names in subjects.items() if label not in positive for each in names[1:]]
        subjects |= {label: _nearer_than(names, contraries, prompts) for label, names in positive.items()}
    classes = {label: ClassSpec(subtypes=names[1:][:_MOST_SUBTYPES]) for label, names in subjects.items()}
    task = bare.model_copy(update={"template": template, "classes": classes})
    attributes = choose_attributes(task, proposal, embed, images, of_people=of_people)
    # A phrase goes after the noun that it is about, which in some templates is not the class.
    before, comma, after = template.partition(", ")
    scene = f"{before} {{attribute}}, {after}" if comma else f"{template.removesuffix('.')} {{attribute}}."
    task = Task.model_validate(task.model_dump() | {"attributes": attributes, "scenes": [scene]})
    return task if images is None else grounded(task, embed, scale, images)


def _offered(task: Task, proposal: Proposal, prompts: Embed) -> dict[str, list[str]]:
    """Each class's wording, then its kinds. A kind that is a class itself is left out."""
    names = {label: task.wording(label) for label in task.labels}
    taken, lacked = set(map(fold, names.values())), {fold(negated(name) or "") for name in names.values()}
    subjects = {}
    for label, name in names.items():
        kinds = proposal.kinds[label]
        if absent := negated(name):
            kinds = opposites(absent, proposal, label, prompts)
        elif fold(name) in lacked or (len(names) == 2 and any(lacked)):
            kinds = list(compress(kinds, meaning(name, kinds, proposal.subject, prompts)))
        subjects[label] = _distinct([name, *(each for each in kinds if fold(each) not in taken)], prompts)
    return subjects


def _leaning_to_their_class(subjects: dict[str, list[str]], prompts: Embed) -> dict[str, list[str]]:
    """A class's name alone is a weak guide, so its kinds, most of which are right, count as much. Twice over."""
    for _ in range(2):
        vectors = [prompts(names) for names in subjects.values()]
        centres = unit(np.array([own[0] + own.mean(axis=0) for own in vectors]))
        kept = {}
        for index, (label, (name, *kinds)) in enumerate(subjects.items()):
            rivals = np.delete(centres, index, axis=0)
            sides = (centres[index] - rivals) / np.maximum(1 - rivals @ centres[index], 1e-6)[:, None]
            leans = (vectors[index][1:] @ sides.T).min(axis=1)
            kept[label] = [name, *compress(kinds, leans > _LEAST_LEAN)]
        subjects = kept
    return subjects


def _nearer_than(names: list[str], contraries: list[str], prompts: Embed) -> list[str]:
    """A class's name, and those of its kinds that are more like it than like any contrary."""
    return list(compress(names, (prompts(names) @ prompts([names[0], *contraries]).T).argmax(axis=1) == 0))


def _distinct(names: list[str], prompts: Embed) -> list[str]:
    vectors = prompts(names)
    nearest_earlier = np.tril(vectors @ vectors.T, -1).max(axis=1)
    return [name for name, cosine in zip(names, nearest_earlier, strict=True) if cosine < _SAME]
