"""A draft's wording: the template that holds the domain, and a positive phrase for each negated class."""

import re

import numpy as np

from unskew.support.arrays import Array
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.task import DEFAULT_TEMPLATE, Task, fill
from unskew_training import knowledge
from unskew_training.drafting.interview import Proposal
from unskew_training.methods.framing import show_people
from unskew_training.methods.negation import negated
from unskew_training.methods.scenes import Embed

# How far a phrase must lie from the bare subject (0) towards a thing (1) to mean that thing.
_SAME_MEANING = 0.6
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


def choose_template(task: Task, proposal: Proposal, *, of_people: bool) -> str:
    """`fit` adds the templates that suit the user's images, so this one need only make the classes read well."""
    picture = _with_article(proposal.picture if _KIND_OF_PICTURE.search(proposal.picture) else "photo")
    subject = proposal.subject or "person" * of_people
    # A model that gives every class the same name has named what they are values of.
    aspect = next(iter(aspects)) if len(aspects := set(proposal.names.values())) == 1 < len(proposal.names) else ""
    aspect = "" if aspect == subject else aspect
    if subject and (of_people or aspect or any(negated(task.wording(label)) for label in task.labels)):
        # The classes are states of the subject, and no nouns of their own.
        return f"{picture} of {_with_article(subject)}, {f'{aspect}: ' if aspect else ''}{{class}}."
    return f"{picture} of a {{class}}."


def meaning(thing: str, phrases: list[str], subject: str, prompts: Embed) -> list[bool]:
    """Whether the encoder takes each phrase for `thing`, and not for the subject without it."""
    bare, present, *vectors = prompts([subject or "thing", thing, *phrases])
    axis = present - bare
    return [bool((vector - bare) @ axis > _SAME_MEANING * axis @ axis) for vector in vectors]


def opposites(absent: str, proposal: Proposal, label: str, prompts: Embed) -> list[str]:
    """The model's phrases for a class that lacks `absent`, less those that the encoder takes for that very thing."""
    offered = [
        phrase
        for phrase in dict.fromkeys([*proposal.kinds[label], proposal.names.get(label, "")])
        if phrase and not negated(phrase) and fold(absent) not in fold(phrase)
        if phrase != proposal.subject and list(proposal.names.values()).count(phrase) < 2
    ]
    are_same = meaning(absent, offered, proposal.subject, prompts)
    if not (kept := [phrase for phrase, is_same in zip(offered, are_same, strict=True) if not is_same]):
        warn(f"No phrase was found that means the opposite of {absent!r}; write some as subtypes of {label!r}.")
    # The bare subject still serves better than the negation, in which the encoder reads the thing itself.
    return kept or [proposal.subject] * bool(proposal.subject)


def _with_article(noun: str) -> str:
    bare = noun.removeprefix("a ").removeprefix("an ").removeprefix("the ")
    return f"{'an' if bare[0] in 'aeiou' else 'a'} {bare}"
