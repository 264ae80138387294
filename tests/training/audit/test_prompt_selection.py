"""From an audit's words to a head."""

import numpy as np
import pytest

from tests.training.audit.farm import TASK, evidence_of, herds, text_of
from unskew.evaluation.samples import Sample
from unskew.task import Task
from unskew_training.audit.discovery import find, tried_words
from unskew_training.fit.keywords import Words
from unskew_training.fit.prompt_selection import (
    AuditedWords,
    PromptTrial,
    TriedWording,
    select_prompts,
    try_words,
    words_of,
)
from unskew_training.fit.recipe import RECIPE


def worst_group(head):
    images, targets, is_unusual = herds(unusual=0.5, seed=1)
    groups = 2 * targets + is_unusual
    return (np.bincount(groups, head.predict(images) == targets) / np.bincount(groups)).min()


def labelled(size=300):
    images, targets, _ = herds(size)
    return Sample(images, [(TASK.labels[label], None) for label in targets], "none")


@pytest.fixture(scope="module")
def audit():
    images, targets, _ = herds()
    evidence = evidence_of(images, targets, RECIPE.text_head("plain", text_of()).predict(images))
    findings = find(evidence)
    return words_of(AuditedWords.model_validate(findings.model_dump()), TASK), tried_words(findings, evidence)


def test_the_words_from_skewed_images_mend_the_worst_group_of_others(audit):
    text, trial = select_prompts(text_of(), *audit, None, "words")
    assert worst_group(RECIPE.text_head("plain", text_of())) < 0.6
    assert worst_group(RECIPE.text_head(trial.chosen.method, text)) > 0.95


def test_words_that_would_lower_the_worst_group_stay_out_of_the_head():
    harmful = {"companion": ["sheep", "cow"], "herd": ["cat", "dog"]}
    words = Words({}, {}, harmful)
    text, trial = select_prompts(text_of(), words, None, labelled(), "words")
    assert trial.tried[1].worst_group < trial.tried[0].worst_group
    assert (text.task, trial.chosen.method) == (TASK, "templates")
    assert "do not lift the worst group" in trial.to_text()


def test_a_better_mean_does_not_buy_a_lower_worst_group():
    usual = TriedWording(keywords=False, subtypes=False, method="plain", worst_group=0.5, mean_group=0.6)
    other = TriedWording(keywords=True, subtypes=False, method="scenes", worst_group=0.49, mean_group=0.9)
    assert PromptTrial(wording="", images=100, tried=[usual, other]).chosen == usual


def test_confirmed_keywords_win_a_near_tie():
    usual = TriedWording(keywords=False, subtypes=False, method="plain", worst_group=0.5, mean_group=0.6)
    without = TriedWording(keywords=False, subtypes=True, method="scenes", worst_group=0.75, mean_group=0.88)
    with_them = TriedWording(keywords=True, subtypes=True, method="scenes", worst_group=0.74, mean_group=0.87)
    assert PromptTrial(wording="", images=100, tried=[usual, without, with_them]).chosen == with_them


def test_a_trial_holds_only_for_the_wording_and_the_encoder_that_it_was_made_with(audit):
    reordered = Task.model_validate({"name": "farm", "classes": ["herd", "companion"]})
    reworded = TASK.model_copy(update={"template": "a {class} in fog."})
    assert select_prompts(text_of(reordered), *audit, None, "words")[1] == audit[1]
    assert select_prompts(text_of(reworded), *audit, None, "words")[1] is None
    assert select_prompts(text_of(), *audit, None, "another encoder")[1] is None
    assert select_prompts(text_of(reworded), *audit, labelled(30), "words")[1].images == 60


def test_a_trial_does_not_hold_for_words_that_were_edited_since(audit):
    words, trial = audit
    assert select_prompts(text_of(), Words({}, {}, words.subtypes), trial, None, "words")[1] is None


def test_only_the_strongest_classes_keywords_become_attribute_values():
    found = {f"class{number}": [{"keyword": f"word{number}", "score": 1 + number}] for number in range(30)}
    words = words_of(AuditedWords.model_validate({"keywords": found}), Task.model_validate({"classes": list(found)}))
    assert words.flat == tuple(f"word{number}" for number in range(22, 30))


def test_a_tasks_own_subtypes_are_never_replaced(audit):
    task = Task.model_validate({"classes": {"companion": ["dog"], "herd": []}})
    assert not any(each.subtypes for each in try_words(text_of(task), audit[0], labelled(), "words").tried)


def test_kinds_that_only_repeat_the_class_names_leave_the_task_as_it_is():
    words = Words({}, {}, {"companion": ["companion"], "herd": ["Herd"]})
    assert [each.method for each in try_words(text_of(), words, labelled(), "words").tried] == ["templates"]


def test_the_other_side_of_a_shortcut_is_worded_by_the_skew_and_is_no_keyword():
    found = {"keyword": "meadow", "score": 1, "goes_with": "herd"}
    audit = {"keywords": {"companion": [found], "herd": []}, "suspects": {"companion": ["meadow"], "herd": ["kitchen"]}}
    words = words_of(AuditedWords.model_validate(audit), TASK)
    assert words.keywords == {"companion": ["meadow"], "herd": []}
    assert words.sides == {"companion": ["meadow"], "herd": ["kitchen"]}
