"""Reading from an audit's findings the words that fitting and training use."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.errors import UnskewError, describe_invalid, listed
from unskew.results import Result
from unskew.support.files import text_stream
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.support.public import StrPath
from unskew.task import Task
from unskew_training.fit.keyword_tasks import Keywords
from unskew_training.fit.mending import Mending, Words

_MOST_A_CLASS, _OPPOSITES = 6, 6
# Every class is embedded with every side, so many classes with a side each would take hours.
_MOST_SIDES = 8


class _Finding(BaseModel, str_strip_whitespace=True):
    keyword: str
    score: float
    names_class: bool = False
    beats_control: bool = True
    goes_with: str | None = None


class AuditedWords(BaseModel):
    """The part of audit.json that is read back."""

    keywords: dict[str, list[_Finding]]
    suspects: dict[str, list[str]] = {}
    subtypes: dict[str, list[str]] = {}
    mending: Mending | None = None


def read_audit(source: StrPath | Result, task: Task) -> tuple[Words, Mending | None]:
    """The audit's words for the task, and what they did on the audited images, if the audit tried them."""
    file, audit = _parsed(source)
    ids = task.label_lookup()
    if unknown := [name for name in {**audit.keywords, **audit.suspects, **audit.subtypes} if fold(name) not in ids]:
        raise UnskewError(f"{file}: the task has no class {listed(unknown)}; it has {listed(task.labels)}")
    words = words_of(audit, task)
    if not words.keywords and any(not each.beats_control for findings in audit.keywords.values() for each in findings):
        warn(f"{file}: no keyword beats the audit's control, so they could all be chance, and none is used.")
    elif not words.keywords and not any(words.subtypes.values()):
        raise UnskewError(f"{file}: no keyword has a positive score without naming a class, so there is none to use")
    return words, audit.mending


def words_of(audit: AuditedWords, task: Task) -> Words:
    ids, keywords = task.label_lookup(), _usable_keywords(audit.keywords, task)
    # Where a class's usual setting misleads the model on another class, that other class's usual setting is the
    # attribute's second side, whether or not errors show it too.
    misleading = {each.goes_with for own in audit.keywords.values() for each in own if each.beats_control}
    opposites = {ids[fold(name)]: words[:_OPPOSITES] for name, words in audit.suspects.items() if name in misleading}
    # Such a class's own errors often have other causes, whose words would blur the two sides.
    sides = {label: opposites.get(label) or words for label, words in keywords.items()}
    best = {ids[fold(name)]: max(map(_confirmed_score, own), default=0) for name, own in audit.keywords.items()}
    for label in sorted(filter(sides.get, sides), key=lambda label: -best.get(label, 0))[_MOST_SIDES:]:
        sides[label] = []
    return Words(keywords, sides, {ids[fold(name)]: kinds for name, kinds in audit.subtypes.items()})


def _confirmed_score(finding: _Finding) -> float:
    return finding.score if finding.beats_control and not finding.names_class else 0


def _usable_keywords(findings: Mapping[str, Sequence[_Finding]], task: Task) -> Keywords:
    """Each class's strongest keywords with a positive score that name no class. A class may have none.

    Those that could be chance, or have under half the score of their class's strongest, are dropped. A keyword goes to
    one class. If no class has any, the result is empty.
    """
    ids = task.label_lookup()
    class_words = {fold(subject) for label in task.labels for subject in [label, *task.subjects(label)]}
    found = [(ids[fold(name)], each) for name, own in findings.items() for each in _usable(own, class_words)]
    keywords: Keywords = {label: [] for label in task.labels}
    taken = set()
    for label, finding in sorted(found, key=lambda pair: -pair[1].score):
        if fold(finding.keyword) not in taken and len(keywords[label]) < _MOST_A_CLASS:
            taken.add(fold(finding.keyword))
            keywords[label].append(finding.keyword)
    return keywords if taken else {}


def _parsed(source: StrPath | Result) -> tuple[str, AuditedWords]:
    """Its name for messages, and its findings."""
    if isinstance(source, Result):
        name, text = "the audit", json.dumps(source.to_dict())
    else:
        name = str(Path(source, "audit.json") if Path(source).is_dir() else source)
        with Path(name).open("rb") as stream:
            text = text_stream(stream, name).read()
    try:
        return name, AuditedWords.model_validate_json(text)
    except ValidationError as error:
        raise UnskewError(f"{name}: not the audit.json of `unskew audit`: {describe_invalid(error)}") from error


def _usable(findings: Sequence[_Finding], class_words: set[str]) -> list[_Finding]:
    def names_class(finding: _Finding) -> bool:
        return finding.names_class or not class_words.isdisjoint(map(fold, [finding.keyword, *finding.keyword.split()]))

    positive = [
        each for each in findings if each.keyword and each.beats_control and each.score > 0 and not names_class(each)
    ]
    strongest = max((each.score for each in positive), default=0)
    return [each for each in positive if each.score >= strongest / 2]
