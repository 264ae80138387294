"""From an audit's findings to the keywords, and the task attributes, that fitting and training use."""

import json
import re
from pathlib import Path

from pydantic import BaseModel, ValidationError

from unskew.errors import UnskewError, describe_invalid, listed
from unskew.results import Result
from unskew.support.files import text_stream
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.support.public import StrPath
from unskew.task import Task

KEYWORD_KIND = "keywords"
_MOST_A_CLASS = 6
# What the audit did not name, where it named only one side: groups need two values.
_ELSEWHERE = {"other": ["as usual"]}
# A slot that no preposition, article or verb leads up to, as in "a photo of a {class}, {attribute}", takes a phrase.
_PHRASE_SLOT = re.compile(r"(\{class\}\s+|[,;]\s*)\{attribute\}")

Keywords = dict[str, list[str]]


class _Finding(BaseModel, str_strip_whitespace=True):
    keyword: str
    score: float
    names_class: bool = False
    beats_control: bool = True


class _Audit(BaseModel):
    keywords: dict[str, list[_Finding]]


def read_keywords(source: StrPath | Result, task: Task) -> Keywords:
    """Each class's strongest keywords with a positive score that name no class. A class may have none.

    Those that could be chance, or have under half the score of their class's strongest, are dropped. A keyword goes to
    one class. If all could be chance, the result is empty.
    """
    file, audit = _read_audit(source)
    ids = task.label_lookup()
    if unknown := [name for name in audit.keywords if fold(name) not in ids]:
        raise UnskewError(f"{file}: the task has no class {listed(unknown)}; it has {listed(task.labels)}")
    class_words = {fold(subject) for label in task.labels for subject in [label, *task.subjects(label)]}
    found = [
        (ids[fold(name)], each) for name, findings in audit.keywords.items() for each in _usable(findings, class_words)
    ]
    keywords: Keywords = {label: [] for label in task.labels}
    taken = set()
    for label, finding in sorted(found, key=lambda pair: -pair[1].score):
        if fold(finding.keyword) not in taken and len(keywords[label]) < _MOST_A_CLASS:
            taken.add(fold(finding.keyword))
            keywords[label].append(finding.keyword)
    if not taken and any(not each.beats_control for findings in audit.keywords.values() for each in findings):
        warn(f"{file}: no keyword beats the audit's control, so they could all be chance, and none is used.")
        return {}
    if not taken:
        raise UnskewError(f"{file}: no keyword has a positive score without naming a class, so there is none to use")
    return keywords


def with_keyword_attributes(task: Task, keywords: Keywords, *, first: bool = True) -> Task:
    """Add a kind of attribute with one value for each class's keywords, named after the strongest of them.

    With `first` it goes ahead of the task's own kinds, and so defines the groups.
    """
    follows_class = any(_PHRASE_SLOT.search(template) for template in task.scenes)
    forms = ["in the {}", "with {}"] if follows_class else ["{}"]
    values = {words[0]: [form.format(word) for word in words for form in forms] for words in keywords.values() if words}
    added = {KEYWORD_KIND: values if len(values) > 1 else _ELSEWHERE | values}
    own = {kind: values for kind, values in task.attributes.items() if kind != KEYWORD_KIND}
    return task.model_copy(update={"attributes": added | own if first else own | added})


def _read_audit(source: StrPath | Result) -> tuple[str, _Audit]:
    """Its name for messages, and its findings."""
    if isinstance(source, Result):
        name, text = "the audit", json.dumps(source.to_dict())
    else:
        name = str(Path(source, "audit.json") if Path(source).is_dir() else source)
        with Path(name).open("rb") as stream:
            text = text_stream(stream, name).read()
    try:
        return name, _Audit.model_validate_json(text)
    except ValidationError as error:
        raise UnskewError(f"{name}: not the audit.json of `unskew audit`: {describe_invalid(error)}") from error


def _usable(findings: list[_Finding], class_words: set[str]) -> list[_Finding]:
    def names_class(finding: _Finding) -> bool:
        return finding.names_class or not class_words.isdisjoint(map(fold, [finding.keyword, *finding.keyword.split()]))

    positive = [
        each for each in findings if each.keyword and each.beats_control and each.score > 0 and not names_class(each)
    ]
    strongest = max((each.score for each in positive), default=0)
    return [each for each in positive if each.score >= strongest / 2]
