"""`fit`: from a task, and whatever images there are, to a bundle's heads."""

from pathlib import Path

from unskew.bundle import Bundle
from unskew.embedding import SentenceEmbedder
from unskew.manifest import Provenance
from unskew.task import Task
from unskew_training.export.bundling import write_bundle
from unskew_training.export.library import exported_encoder
from unskew_training.methods import prompts
from unskew_training.methods.scenes import TaskText


def fit_bundle(task: Task, out: Path, *, encoder: str, method: str = "auto", precision: str = "auto") -> Bundle:
    exported = exported_encoder(encoder, precision)
    text = TaskText(task, SentenceEmbedder(exported), exported.info.logit_scale)
    method = ("scenes" if task.attributes else "plain") if method == "auto" else method
    heads = {"main": prompts.scene_mixture(text) if method == "scenes" else prompts.plain(text)}
    heads["plain"] = prompts.plain(text)
    if (kind := task.kind()) and (head := prompts.attribute_mixture(text, kind)):
        heads["attribute"] = heads[f"attribute.{kind}"] = head
    return write_bundle(out, exported, heads, Provenance(task=task, method=method, seed=0))
