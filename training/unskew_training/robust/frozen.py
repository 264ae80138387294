"""Training a head on a bundle's frozen embeddings."""

from typing import cast

from unskew.evaluation.metrics import percent
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew_training.robust.checkpoints import Progress
from unskew_training.robust.job import Job, Trained
from unskew_training.robust.probe import Probe


def train_head(job: Job, train: Array, val: Array) -> Trained:
    """Replace the bundle's main head, and keep its others."""
    start = job.bundle.head("main")
    probe = Probe(start, train)
    outcome = job.search(probe.learner(job.settings), probe.feed(train), probe.feed(val), Progress())
    head = cast(Probe, outcome.model).head()
    before, after = (job.groups.val.sample(val).report(each).worst_accuracy or 0 for each in (start, head))
    verdict = "" if after > before else ", which training did not beat"
    notice(f"The starting head's worst group is {percent(before)}%{verdict}.")
    return Trained({**job.bundle.heads, "main": head}, outcome, train, val)
