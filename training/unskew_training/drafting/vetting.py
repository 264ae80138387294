"""From a proposal to a task, keeping what the text encoder, and the user's images if there are any, bear out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew.support.names import fold
from unskew.task import ClassSpec, Task, fill
from unskew_training.drafting.attributes import choose_attributes
from unskew_training.drafting.interview import Proposal
from unskew_training.drafting.wording import choose_template, is_of_people, opposites
from unskew_training.fit.negation import negated
from unskew_training.methods.adaptation import adapt
from unskew_training.methods.scenes import Embed

_MOST_SUBTYPES = 20
# A cosine between prompts. With SigLIP, plurals and respellings lie above it.
_SAME = 0.985
# How far a subtype must lean to its class, where 0 is midway to the nearest rival and 1 is the class itself.
_LEAST_LEAN = 0.15
_LEAST_IMAGES = 3


def vetted_task(bare: Task, proposal: Proposal, embed: Embed, scale: float, images: Array | None = None) -> Task:
    of_people = is_of_people(proposal, embed, images)
    template = choose_template(bare, proposal, embed, images, of_people=of_people)

    def prompts(names: Sequence[str]) -> Array:
        return embed([fill(template, name) for name in names])

    subjects = _leaning_to_their_class(_offered(bare, proposal, prompts), prompts)
    if images is not None:
        subjects = _borne_out(subjects, prompts, scale, images)
    classes = {
        label: ClassSpec(name=None if name == bare.wording(label) else name, subtypes=subtypes[:_MOST_SUBTYPES])
        for label, (name, *subtypes) in subjects.items()
    }
    task = bare.model_copy(update={"template": template, "classes": classes})
    attributes = choose_attributes(task, proposal, embed, images, of_people=of_people)
    # A phrase goes after the noun that it is about, which in some templates is not the class.
    before, comma, after = template.partition(", ")
    scene = f"{before} {{attribute}}, {after}" if comma else f"{template.removesuffix('.')} {{attribute}}."
    return Task.model_validate(task.model_dump() | {"attributes": attributes, "scenes": [scene]})


def _offered(task: Task, proposal: Proposal, prompts: Embed) -> dict[str, list[str]]:
    """Each class's wording, then its kinds. A kind that two classes claim, or that is a class itself, is neither's."""
    taken = {fold(task.wording(label)) for label in task.labels}
    subjects = {}
    for label in sorted(task.labels, key=lambda label: not negated(task.wording(label))):
        name = task.wording(label)
        if negated(name):
            found = [each for each in opposites(name, proposal, label, prompts) if fold(each) not in taken]
            subjects[label] = found or [name]
            taken.update(map(fold, found))
        else:
            subjects[label] = [name, *(each for each in proposal.kinds[label] if fold(each) not in taken)]
    claims = Counter(fold(each) for names in subjects.values() for each in names)
    return {
        label: _distinct(
            [subjects[label][0], *(each for each in subjects[label][1:] if claims[fold(each)] == 1)], prompts
        )
        for label in task.labels
    }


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
            kept[label] = [name, *(kind for kind, lean in zip(kinds, leans, strict=True) if lean > _LEAST_LEAN)]
        subjects = kept
    return subjects


def _borne_out(subjects: dict[str, list[str]], prompts: Embed, scale: float, images: Array) -> dict[str, list[str]]:
    """Drop a kind whose own images, those that it suits best, would mostly go to another class without it."""
    banks = [prompts(names) for names in subjects.values()]
    head = adapt(Head.from_banks(list(subjects), banks, scale), images)
    best = (unit(images) @ head.bank.T).argmax(axis=1)
    kept = {}
    for index, (label, (name, *kinds)) in enumerate(subjects.items()):
        kept[label] = [name]
        for place, kind in enumerate(kinds, 1):
            own = images[best == head.starts[index] + place]
            fewer = [np.delete(bank, place, axis=0) if bank is banks[index] else bank for bank in banks]
            without = Head.from_banks(head.labels, fewer, scale).plus(np.zeros((len(banks), 1)), head.offsets)
            if len(own) < _LEAST_IMAGES or np.mean(without.predict(own) == index) >= 0.5:
                kept[label].append(kind)
    return kept


def _distinct(names: list[str], prompts: Embed) -> list[str]:
    vectors = prompts(names)
    nearest_earlier = np.tril(vectors @ vectors.T, -1).max(axis=1)
    return [name for name, cosine in zip(names, nearest_earlier, strict=True) if cosine < _SAME]
