"""From a proposal to a task, dropping what the text encoder shows to be repeated, misplaced or a class in disguise."""

import re
from collections.abc import Iterable

import numpy as np

from unskew.errors import listed
from unskew.support.arrays import Array, unit
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.task import DEFAULT_SCENE, DEFAULT_TEMPLATE, ClassSpec, Task, fill
from unskew_training.drafting.answers import gist
from unskew_training.drafting.interview import Proposal, nonsense
from unskew_training.drafting.questions import negated
from unskew_training.methods.scenes import Embed

_MOST_SUBTYPES = 24
_MOST_PHRASES = 6
# Cosines between prompts. With SigLIP, plurals and respellings lie above the first, and near synonyms above the second.
_SAME = 0.975
_NAMES_CLASS = 0.93
# How far a subtype must lean to its class, where 0 is midway to the nearest rival and 1 is the class itself.
_LEAST_LEAN = 0.15


def vetted_task(bare: Task, proposal: Proposal, embed: Embed) -> Task:
    def prompts(names: Iterable[str]) -> Array:
        return embed([fill(DEFAULT_TEMPLATE, name) for name in names])

    classes = _classes(bare, proposal, prompts)
    if not any(len(spec.subtypes) > 1 for spec in classes.values()):
        raise nonsense(proposal.model, "none of the subtypes that it listed belong to one class alone")
    if empty := [label for label, spec in classes.items() if not spec.subtypes]:
        notice(f"No subtypes of {listed(empty)} passed the checks; add some by hand.")
    task = bare.model_copy(update={"classes": classes})

    subjects = [subject for label in task.labels for subject in task.subjects(label)]
    wordings = "|".join(re.escape(negated(name) or name) for name in map(bare.wording, bare.labels))
    subject_vectors, used = prompts(subjects), set[str]()

    def neutral(phrases: list[str]) -> list[str]:
        fresh = [each for each in phrases if gist(each) not in used and not re.search(rf"(?i)\b({wordings})\b", each)]
        kept = [
            phrase
            for phrase in _distinct(fresh, prompts)
            if (subject_vectors @ prompts([gist(phrase)])[0]).max() < _NAMES_CLASS
        ][:_MOST_PHRASES]
        used.update(map(gist, kept))
        return kept

    settings = {gist(kept[0]): kept for phrases in proposal.backgrounds.values() if (kept := neutral(phrases))}
    if len(settings) == 1:
        # The classes share their surroundings, and groups need two values.
        settings = {gist(phrase): [phrase] for phrase in next(iter(settings.values()))}
    others = {gist(phrase): [phrase] for phrase in neutral(proposal.other_phrases)}
    kinds = {proposal.other_kind: others} | {"setting": settings}
    attributes = {kind: values for kind, values in reversed(kinds.items()) if len(values) > 1}
    if not attributes:
        raise nonsense(proposal.model, "every attribute that it listed is a repeat or names a class")
    scenes = [DEFAULT_SCENE, *([proposal.scene] if proposal.scene else [])]
    return Task.model_validate(task.model_dump() | {"attributes": attributes, "scenes": scenes})


def _classes(task: Task, proposal: Proposal, prompts: Embed) -> dict[str, ClassSpec]:
    names = dict(proposal.names)
    taken = {fold(name) for name in names.values()}
    lists = {
        label: _distinct([each for each in found if fold(each) not in taken], prompts)
        for label, found in proposal.subtypes.items()
    }
    for label, found in lists.items():
        if negated(names[label]) and found and fold(found[0]) not in taken:
            names[label] = found[0]
            taken.add(fold(found[0]))

    # A class's name alone is a weak guide, so its proposed subtypes, most of which are right, count as much.
    centres = unit(
        np.stack(
            [prompts([names[label]])[0] + prompts(lists[label] or [names[label]]).mean(axis=0) for label in task.labels]
        )
    )
    classes = {}
    for index, label in enumerate(task.labels):
        rivals = np.delete(centres, index, axis=0)
        sides = (centres[index] - rivals) / np.maximum(1 - rivals @ centres[index], 1e-6)[:, None]
        kept = [
            subtype
            for subtype in lists[label]
            if fold(subtype) not in taken and (sides @ prompts([subtype])[0]).min() > _LEAST_LEAN
        ]
        name = None if names[label] == task.wording(label) else names[label]
        classes[label] = ClassSpec(name=name, subtypes=kept[:_MOST_SUBTYPES])
    return classes


def _distinct(names: list[str], prompts: Embed) -> list[str]:
    first_spellings = {fold(name).removesuffix("s"): name for name in reversed(names)}
    names = [name for name in dict.fromkeys(names) if name in first_spellings.values()]
    if not names:
        return []
    vectors = prompts(names)
    nearest_earlier = np.tril(vectors @ vectors.T, -1).max(axis=1)
    return [name for name, cosine in zip(names, nearest_earlier, strict=True) if cosine < _SAME]
