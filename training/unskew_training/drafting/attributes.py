"""A draft's attributes: built-in nuisances that suit the task, and the one that the language model proposed."""

import re

from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training import knowledge
from unskew_training.drafting.interview import Proposal
from unskew_training.knowledge import Attributes
from unskew_training.methods.negation import negated
from unskew_training.methods.scenes import Embed
from unskew_training.methods.splits import clearest_separation

_MOST_KINDS = 2
# A separation. Contexts that do not vary in the images only add noise to a head.
_VARIES = 3.5
# A cosine between prompts. With SigLIP, near synonyms lie above it.
_NAMES_CLASS = 0.93


def choose_attributes(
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
    ranked = sorted((kind for kind in bank if clearness.get(kind, 0) >= _VARIES), key=lambda kind: -clearness[kind])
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
        if (vectors @ embed([f"a photo of a {value}."])[0]).max() < _NAMES_CLASS
    }


def _gist(phrase: str) -> str:
    """`in a barn` -> `barn`."""
    return re.sub(r"^\w+ (an? |the )?", "", phrase)
