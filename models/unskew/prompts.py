"""From labels to the sentences that the encoder reads, and from those to a head. `fit` and requests share it.

One prompt is a poor guide: how well it suits a label's grammar, or the kind of picture, sways the answer as much as the
label does. So a label is read in many templates, and an image meets each label in the one that suits it best.

An encoder also reads past a negation, and takes "no hat" for a hat. So a yes/no question is asked about everyday
subjects, "a person with hat" against "a person without hat", and the subject alone counts for the no.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array
from unskew.task import DEFAULT_TEMPLATE

# The sentences that a set of labels may take. Many labels get fewer templates, and always keep one.
MAX_SENTENCES = 1000
# In logits. Above 1, several subjects that agree on a question outweigh one that suits the image by luck.
QUESTION_SOFTNESS = 1.5
# Among more labels than this, one such as "no entry" is a name, unless it negates another of them.
_MOST_BESIDE_A_LONE_NEGATION = 5

_OF_A_THING = r"no|with no|has no|without|w/o"
_OF_A_STATE = r"not|is not|non"
_LEADING = re.compile(rf"(?:(?P<thing>{_OF_A_THING})|{_OF_A_STATE})[\s_-]+(?P<absent>\w.*)", re.IGNORECASE)
# These are negations only beside the label that they negate: "nomask" and "hatless", but not "notebook" or "wireless".
# Nor is "missing screw" one among other faults: there it is what must be seen.
_BESIDE_THEIR_YES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<thing>no|without)(?P<absent>\w{3,})",
        r"(?P<thing>missing|lacks|lacking|absence of) (?P<absent>\w.*)",
        r"(?P<thing>)no[tn](?P<absent>\w{3,})",
        r"(?P<absent>.*?\w)[\s-]*(?P<thing>free|less|absent|missing|not present)",
    )
]
_INNER = re.compile(rf"(?P<subject>\w.*?),?\s+(?:{_OF_A_THING}|{_OF_A_STATE})\s+\w.*", re.IGNORECASE)
_AFFIRMING = re.compile(r"^(with|has|is|contains)\s+|\s+present$", re.IGNORECASE)
_PARTICIPLE = re.compile(r"\w{3,}(ed|ing)\b", re.IGNORECASE)


class Negation(NamedTuple):
    """What a label denies: a thing, as in "no rust", or a state, as in "not rusty"."""

    absent: str
    is_of_a_thing: bool


def negated(name: str) -> str | None:
    """What a name that begins with a negation denies."""
    return match["absent"] if (match := _LEADING.fullmatch(name)) else None


def negations(names: Sequence[str]) -> dict[str, Negation]:
    """The names that are the no of a yes/no question."""
    affirmed = {_stem(_AFFIRMING.sub("", name)) for name in names}
    leading = {name: match for name in names if (match := _LEADING.fullmatch(name))}
    is_question = len(names) == 2 or (len(leading) == 1 and len(names) <= _MOST_BESIDE_A_LONE_NEGATION)
    found: dict[str, Negation] = {}
    for name in names:
        for match in filter(None, [leading.get(name), *(each.fullmatch(name) for each in _BESIDE_THEIR_YES)]):
            if _stem(match["absent"]) in affirmed or (is_question and name in leading):
                found.setdefault(name, Negation(match["absent"], bool(match["thing"])))
    return found


@dataclass(frozen=True)
class LabelPrompts:
    """The wording of some labels. `names` are the labels in words, and `template` is that of plain zero-shot.

    A yes/no question has `subjects`, which are sentences such as "a photo of a person." Other labels have `templates`.
    """

    names: tuple[str, ...]
    template: str
    templates: tuple[str, ...] = ()
    subjects: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        template: str,
        templates: Sequence[str],
        subjects: Sequence[str],
        fits: Callable[[str], bool],
        most: int = MAX_SENTENCES,
    ) -> Self:
        """Take the first of the built-in `templates` or `subjects` that stay within `most` sentences.

        `fits` says whether the encoder can read a sentence whole. A template of the user's own stands alone.
        """
        bare, affordable = cls(tuple(names), template), max(most // len(names), 1)
        if subjects and negations(names):
            clauses = bare._clauses()
            usable = [each for each in subjects[:affordable] if all(fits(_about(each, said)) for said in clauses)]
            return cls(bare.names, template, subjects=tuple(usable))
        if not templates:
            return bare
        offered = templates[:affordable] if template == DEFAULT_TEMPLATE else [template]
        return cls(bare.names, template, tuple(each for each in offered if all(fits(_filled(each, n)) for n in names)))

    def banks(self, templates: Sequence[str] | None = None) -> list[list[str]]:
        """Each label's sentences: in all its templates, or in just these."""
        if self.subjects:
            return self._of_a_question()
        if not self.templates:
            return [[_filled(self.template, name)] for name in self.names]
        return [
            [_filled(template, reading) for template in templates or self.templates for reading in readings]
            for readings in map(self._readings, self.names)
        ]

    def head(self, labels: Sequence[str], banks: Sequence[Array], scale: float) -> Head:
        """`banks[c]` holds the vectors of label c's sentences. With one sentence each, it is plain zero-shot."""
        softness = QUESTION_SOFTNESS if self.subjects else 1
        return replace(Head.from_banks(labels, banks, scale / softness), temperature=1 / softness)

    def _readings(self, name: str) -> list[str]:
        """In "man without hat", the subject is given. Alone it counts for the no, as a built-in one does."""
        match = _INNER.fullmatch(name)
        subject = match and match["subject"].casefold()
        if not subject or subject in (others := [each.casefold() for each in self.names if each != name]):
            return [name]
        return [name, subject] if any(each.startswith(f"{subject} ") for each in others) else [name]

    def _of_a_question(self) -> list[list[str]]:
        denied, banks = negations(self.names), []
        # The subjects alone would lose a user's own template, the differences among several labels, and a negation
        # that is a name after all, as "no entry" is among road signs.
        also_as_written = self.template != DEFAULT_TEMPLATE or len(self.names) > 2
        for name, clause in zip(self.names, self._clauses(), strict=True):
            bank = [_about(subject, clause) for subject in self.subjects]
            bank += [_filled(self.template, name)] if also_as_written else []
            banks.append([*bank, *self.subjects] if name in denied else bank)
        return banks

    def _clauses(self) -> list[str]:
        """What each label says of a subject."""
        denied = negations(self.names)
        is_a_thing = {_stem(each.absent): each.is_of_a_thing for each in denied.values()}

        def clause(name: str) -> str:
            if negation := denied.get(name):
                return f"{'without' if negation.is_of_a_thing else 'that is not'} {negation.absent}"
            words = _AFFIRMING.sub("", name)
            usually = any(is_a_thing.values()) and not _PARTICIPLE.match(words)
            return f"{'with' if is_a_thing.get(_stem(words), usually) else 'that is'} {words}"

        return list(map(clause, self.names))


def ranked_templates(picker: Head, images: Array) -> list[str]:
    """First those that suit the images best. `picker` has a class for each template: the kind of picture it is for."""
    return [picker.labels[index] for index in np.argsort(-picker.logits(images).mean(axis=0), kind="stable")]


def _filled(template: str, name: str) -> str:
    """A caller's template may hold other braces, which stay text."""
    return template.replace("{class}", name)


def _about(subject: str, clause: str) -> str:
    return f"{subject.removesuffix('.')} {clause}."


def _stem(words: str) -> str:
    """Enough to match "a crack" and "cracks" with "crack"."""
    return re.sub(r"^(an?|any) |e?s$|e$|\W", "", words.casefold())
