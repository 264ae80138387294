"""Writing a drafted task as YAML, with comments that tell its reviewer what to look for."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from unskew.files import write_text
from unskew.task import Task

_ADVICE = {
    "template": "The plain zero-shot prompt.",
    "classes": "Subtypes do most of the debiasing: delete wrong ones, and add those that your images show.\n"
    "`name` is the wording in prompts, where the id would make a poor one.",
    "attributes": "What must not matter, as kind -> value -> phrases. The first kind defines the groups.",
    "scenes": "{class} takes each name and subtype, and {attribute} each phrase.",
}


def write_task_file(path: Path, task: Task, model: str) -> None:
    document = CommentedMap(_with_inline_lists(task.model_dump(exclude={"contrasts"}, exclude_none=True)))
    document["scenes"] = task.scenes
    document.yaml_set_start_comment(f"Drafted by {' '.join(model.split())}, which can be wrong. Review before fitting.")
    for key, advice in _ADVICE.items():
        document.yaml_set_comment_before_after_key(key, before=f"\n{advice}")
    yaml, text = YAML(), io.StringIO()
    yaml.width = 110
    yaml.dump(document, text)
    write_text(path, text.getvalue())


def _with_inline_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_inline_lists(each) for key, each in value.items()}
    if isinstance(value, list):
        value = CommentedSeq(value)
        value.fa.set_flow_style()
    return value
