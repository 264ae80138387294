"""From a proposal to a task, keeping what the text encoder, and the user's images if there are any, bear out.

In turn: the template, each class's subtypes, the attributes, and what the images say of the first two.
"""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from unskew.evaluation.metrics import wilson
from unskew.prompts import negated
from unskew.support.arrays import Array, unit
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.task import DEFAULT_TEMPLATE, ClassSpec, Task, fill
from unskew_training import knowledge
from unskew_training.drafting.proposal import Proposal
from unskew_training.fit.recipe import RECIPE
from unskew_training.knowledge import Attributes
from unskew_training.methods.out_of_distribution import NegLabel
from unskew_training.methods.pseudo_groups import clearest_separation
from unskew_training.methods.scenes import Embed, TaskText, best_templates, show_people
from unskew_training.methods.steps import Evidence, plain

# A person has to review the list.
_MOST_SUBTYPES = 20
# A cosine between prompts. With SigLIP, plurals and respellings lie above it.
_SAME_NAME_COSINE = 0.985
# How far a subtype must lean to its class, where 0 is midway to the nearest rival and 1 is the class itself.
_LEAST_LEAN = 0.15

# How far a phrase must lie from the bare subject (0) towards a thing (1) to mean that thing.
_SAME_MEANING = 0.6
# Asked for the kind of picture, a small model often names what is in it.
_KIND_OF_PICTURE = re.compile(r"(photo|graph|image|picture|scan|view|shot|ray|drawing|painting|sketch|render)$")

# Each kind of attribute multiplies the scenes that a fit embeds.
_MOST_KINDS = 2
# A separation. Contexts that do not vary in the images only add noise to a head.
_LEAST_SEPARATION = 3.5
# A cosine between prompts. With SigLIP, near synonyms lie above it.
_SYNONYM_COSINE = 0.93

# So many of the built-in templates that best suit the images compete with the proposed one.
_TEMPLATES_TRIED = 3
# The share of the images by which another template must lead the proposed one.
_TEMPLATE_LEAD = 0.02
# If the class names alone would turn away this share of the images, the encoder's words say nothing about them.
_MOST_UNFAMILIAR_SHARE = 0.9
# Under half: where the consensus follows a shortcut, a subtype that sees through it disagrees half of the time.
_LEAST_AGREEMENT = 0.4


def vetted_task(bare: Task, proposal: Proposal, embed: Embed, scale: float, images: Array | None = None) -> Task:
    of_people = _is_of_people(proposal, embed, images)
    template = _choose_template(bare, proposal, of_people=of_people)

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
    attributes = _choose_attributes(task, proposal, embed, images, of_people=of_people)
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
            kinds = _opposites(absent, proposal, label, prompts)
        elif fold(name) in lacked or (len(names) == 2 and any(lacked)):
            kinds = list(compress(kinds, _meaning(name, kinds, proposal.subject, prompts)))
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
    return [name for name, cosine in zip(names, nearest_earlier, strict=True) if cosine < _SAME_NAME_COSINE]


def _is_of_people(proposal: Proposal, embed: Embed, images: Array | None) -> bool:
    if images is not None:
        return show_people(embed, images)
    captions = list(knowledge.templates())
    nearest = captions[
        int(np.argmax(embed(captions) @ embed([fill(DEFAULT_TEMPLATE, proposal.subject or "thing")])[0]))
    ]
    return nearest in knowledge.templates(of_people=True)


def _choose_template(task: Task, proposal: Proposal, *, of_people: bool) -> str:
    """It names the kind of picture, and makes the classes read well."""
    picture = _with_article(proposal.picture if _KIND_OF_PICTURE.search(proposal.picture) else "photo")
    subject = proposal.subject or "person" * of_people
    # A model that gives every class the same name has named what they are values of.
    aspect = next(iter(aspects)) if len(aspects := set(proposal.names.values())) == 1 < len(proposal.names) else ""
    aspect = "" if aspect == subject else aspect
    if subject and (of_people or aspect or any(negated(task.wording(label)) for label in task.labels)):
        # The classes are states of the subject, and no nouns of their own.
        return f"{picture} of {_with_article(subject)}, {f'{aspect}: ' if aspect else ''}{{class}}."
    return f"{picture} of a {{class}}."


def _meaning(thing: str, phrases: list[str], subject: str, prompts: Embed) -> list[bool]:
    """Whether the encoder takes each phrase for `thing`, and not for the subject without it."""
    bare, present, *vectors = prompts([subject or "thing", thing, *phrases])
    axis = present - bare
    return [bool((vector - bare) @ axis > _SAME_MEANING * axis @ axis) for vector in vectors]


def _opposites(absent: str, proposal: Proposal, label: str, prompts: Embed) -> list[str]:
    """The model's phrases for a class that lacks `absent`, less those that the encoder takes for that very thing."""
    offered = [
        phrase
        for phrase in dict.fromkeys([*proposal.kinds[label], proposal.names.get(label, "")])
        if phrase and not negated(phrase) and fold(absent) not in fold(phrase)
        if phrase != proposal.subject and list(proposal.names.values()).count(phrase) < 2
    ]
    are_same = _meaning(absent, offered, proposal.subject, prompts)
    if not (kept := [phrase for phrase, is_same in zip(offered, are_same, strict=True) if not is_same]):
        warn(f"No phrase was found that means the opposite of {absent!r}; write some as subtypes of {label!r}.")
    # The bare subject still serves better than the negation, in which the encoder reads the thing itself.
    return kept or [proposal.subject] * bool(proposal.subject)


def _with_article(noun: str) -> str:
    bare = noun.removeprefix("a ").removeprefix("an ").removeprefix("the ")
    return f"{'an' if bare[0] in 'aeiou' else 'a'} {bare}"


def _choose_attributes(
    task: Task, proposal: Proposal, embed: Embed, images: Array | None, *, of_people: bool
) -> Attributes:
    """With images, the kinds that most clearly divide them. A kind that the user hinted at comes first in any case."""
    bank = {kind: _neutral(task, values, embed) for kind, values in knowledge.nuisances(of_people=of_people).items()}
    proposed = {}
    # A model that is asked what must not matter often answers with the very thing that does.
    if proposal.attribute and proposal.attribute not in proposal.names.values():
        proposed[proposal.attribute] = _neutral(task, {_gist(each): [each] for each in proposal.phrases}, embed)
    kinds = {kind: values for kind, values in (proposed | bank | proposed).items() if len(values) > 1}
    first = [kind for kind in kinds if kind in proposed and proposal.is_hinted]
    if images is None:
        return {kind: kinds[kind] for kind in [*first, *[kind for kind in bank if kind in kinds][: 1 + of_people]]}
    clearness = {kind: clearest_separation(values, embed, images) for kind, values in kinds.items() if kind in bank}
    # The model's own may be the classes under another name, and those divide the images best of all.
    ranked = sorted(
        (kind for kind in bank if clearness.get(kind, 0) >= _LEAST_SEPARATION), key=lambda kind: -clearness[kind]
    )
    return {kind: kinds[kind] for kind in [*first, *ranked[:_MOST_KINDS]]}


def _neutral(task: Task, values: dict[str, list[str]], embed: Embed) -> dict[str, list[str]]:
    """The values that name no class, in words or in meaning."""
    subjects = [negated(each) or each for label in task.labels for each in [label, *task.subjects(label)]]
    words = re.compile(rf"(?i)\b({'|'.join(re.escape(task.wording(label)) for label in task.labels)})\b")
    vectors = embed([f"a photo of a {each}." for each in map(task.wording, task.labels)])
    return {
        value: phrases
        for value, phrases in values.items()
        if value not in subjects and not words.search(" ".join([value, *phrases]))
        if (vectors @ embed([f"a photo of a {value}."])[0]).max() < _SYNONYM_COSINE
    }


def _gist(phrase: str) -> str:
    """`in a barn` -> `barn`."""
    return re.sub(r"^\w+ (an? |the )?", "", phrase)


def grounded(task: Task, embed: Embed, scale: float, images: Array) -> Task:
    """Let the images choose the template and drop subtypes.

    There are no labels, so the judge is the consensus: the whole draft, adapted to the images.
    """
    named = _with_names_alone(task)
    if NegLabel().unfamiliar_share(Evidence(TaskText(named, embed, scale)), images) > _MOST_UNFAMILIAR_SHARE:
        warn("The encoder does not seem to know these images, so the draft keeps to the class names. Label some.")
        return named
    evidence = RECIPE.evidence(TaskText(task, embed, scale), images)
    consensus = RECIPE.fit(evidence).head.predict(images)

    def agreement(template: str) -> float:
        head = plain(TaskText(task.model_copy(update={"template": template}), embed, scale))
        return float(np.mean(head.predict(images) == consensus)) + _TEMPLATE_LEAD * (template == task.template)

    template = max([task.template, *best_templates(embed, images)[:_TEMPLATES_TRIED]], key=agreement)
    subjects = [(index, name) for index, label in enumerate(task.labels) for name in task.subjects(label)]
    likest = (unit(images) @ embed([fill(task.template, name) for _, name in subjects]).T).argmax(axis=1)
    # A subtype misleads if the images that are most like it clearly belong to other classes.
    misleading = {
        (task.labels[index], name)
        for place, (index, name) in enumerate(subjects)
        if len(answers := consensus[likest == place])
        and wilson(int((answers == index).sum()), len(answers))[1] < _LEAST_AGREEMENT
    }
    classes = {
        label: spec.model_copy(update={"subtypes": [each for each in spec.subtypes if (label, each) not in misleading]})
        for label, spec in task.classes.items()
    }
    return task.model_copy(update={"template": template, "classes": classes})


def _with_names_alone(task: Task) -> Task:
    """A negated class keeps its subtypes, which stand in for its name."""
    classes = {label: spec if negated(task.wording(label)) else ClassSpec() for label, spec in task.classes.items()}
    return task.model_copy(update={"classes": classes, "attributes": {}})
