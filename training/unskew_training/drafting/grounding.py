"""Letting the user's images choose among a draft's templates and subtypes.

There are no labels, so the judge is the consensus: all templates and subtypes together, adapted to the images.
"""

import numpy as np

from unskew.support.arrays import Array, unit
from unskew.task import Task, fill
from unskew_training.fit.heads import Learner
from unskew_training.methods.prompts import plain
from unskew_training.methods.scenes import Embed, TaskText

_LEAST_IMAGES = 3
# The share of the images by which another template must lead the proposed one.
_LEAD = 0.02


def grounded(task: Task, embed: Embed, scale: float, images: Array) -> Task:
    learner = Learner(TaskText(task.model_copy(update={"attributes": {}}), embed, scale), pool=images)
    consensus = learner.start.predict(images)

    def agreement(template: str) -> float:
        head = plain(TaskText(task.model_copy(update={"template": template}), embed, scale))
        return float(np.mean(head.predict(images) == consensus)) + _LEAD * (template == task.template)

    template = max([task.template, *learner.text.more_templates], key=agreement)
    subjects = [(index, name) for index, label in enumerate(task.labels) for name in task.subjects(label)]
    likest = (unit(images) @ embed([fill(task.template, name) for _, name in subjects]).T).argmax(axis=1)
    # A subtype misleads if the images that are most like it mostly belong to another class.
    misleading = {
        (task.labels[index], name)
        for place, (index, name) in enumerate(subjects)
        if len(answers := consensus[likest == place]) >= _LEAST_IMAGES and np.mean(answers == index) < 0.5
    }
    classes = {
        label: spec.model_copy(update={"subtypes": [each for each in spec.subtypes if (label, each) not in misleading]})
        for label, spec in task.classes.items()
    }
    return task.model_copy(update={"template": template, "classes": classes})
