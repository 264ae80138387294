"""A draft's wording: the template that holds the domain, and a positive phrase for each negated class."""

import re

import numpy as np

from unskew.support.arrays import Array, unit
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.task import DEFAULT_TEMPLATE, Task, fill
from unskew_training import knowledge
from unskew_training.drafting.interview import Proposal
from unskew_training.fit.negation import negated
from unskew_training.methods.framing import fitting_templates, resemblance, show_people
from unskew_training.methods.scenes import Embed

# How far a phrase may lie from the bare subject (0) towards what it is to be the opposite of (1).
_MOST_ALIKE = 0.45
# Asked for the kind of picture, a small model often names what is in it.
_KIND_OF_PICTURE = re.compile(r"(photo|graph|image|picture|scan|view|shot|ray|drawing|painting|sketch|render)$")


def is_of_people(proposal: Proposal, embed: Embed, images: Array | None) -> bool:
    if images is not None:
        return show_people(embed, images)
    captions = list(knowledge.templates())
    nearest = captions[
        int(np.argmax(embed(captions) @ embed([fill(DEFAULT_TEMPLATE, proposal.subject or "thing")])[0]))
    ]
    return nearest in knowledge.templates(of_people=True)


def choose_template(task: Task, proposal: Proposal, embed: Embed, images: Array | None, *, of_people: bool) -> str:
    """The model's template, unless one of the built-in ones describes the images better."""
    names = list(map(task.wording, task.labels))
    picture = _with_article(proposal.picture if _KIND_OF_PICTURE.search(proposal.picture) else "photo")
    subject = proposal.subject or "person" * of_people
    # A model that gives every class the same name has named what they are values of.
    aspect = next(iter(aspects)) if len(aspects := set(proposal.names.values())) == 1 < len(proposal.names) else ""
    if subject and (of_people or aspect or any(map(negated, names))):
        # The classes are states of the subject, and no nouns of their own.
        return f"{picture} of {_with_article(subject)}, {f'{aspect}: ' if aspect else ''}{{class}}."
    proposed = f"{picture} of a {{class}}."
    if images is None:
        return proposed
    candidates = list(dict.fromkeys([proposed, *fitting_templates(embed, images)]))
    return max(candidates, key=lambda each: resemblance([fill(each, name) for name in names], embed, images).mean())


def opposites(name: str, proposal: Proposal, label: str, prompts: Embed) -> list[str]:
    """The model's phrases for a negated class that the encoder does not take for the very thing that is negated."""
    absent = negated(name) or name
    offered = [
        phrase
        for phrase in dict.fromkeys([*proposal.kinds[label], proposal.names.get(label, "")])
        if phrase and not negated(phrase) and fold(absent) not in fold(phrase)
        if phrase != proposal.subject and list(proposal.names.values()).count(phrase) < 2
    ]
    neutral, present, *vectors = prompts([proposal.subject or "thing", absent, *offered])
    axis = present - neutral
    likeness = [float((vector - neutral) @ unit(axis) / max(np.linalg.norm(axis), 1e-9)) for vector in vectors]
    kept = [phrase for phrase, alike in zip(offered, likeness, strict=True) if alike < _MOST_ALIKE]
    if not kept:
        warn(f"No phrase for {name!r} was found to mean the opposite of {absent!r}; write its `name` yourself.")
    # The bare subject still serves better than the negation, in which the encoder reads the thing itself.
    return kept or [proposal.subject] * bool(proposal.subject)


def _with_article(noun: str) -> str:
    bare = noun.removeprefix("a ").removeprefix("an ").removeprefix("the ")
    return f"{'an' if bare[0] in 'aeiou' else 'a'} {bare}"
