"""Training a whole network, through kills, up to its bundle."""

import hashlib
import tempfile
from pathlib import Path
from typing import cast

from unskew.bundle import Bundle
from unskew.evaluation.report import Evaluation
from unskew.support.notices import notice
from unskew_training.robust.checkpoints import checkpoint_of, resume
from unskew_training.robust.job import Job, Trained
from unskew_training.robust.loop import Learner
from unskew_training.robust.network import Network, digest_images, image_feed


def fine_tune(job: Job, network: Network, device: str, out: Path) -> tuple[Bundle, Evaluation]:
    """The checkpoint beside `out` is deleted only once the bundle is there."""
    settings, checkpoint = job.settings, checkpoint_of(out)
    progress = resume(checkpoint, _fingerprint(job, network))
    notice(f"Fine-tuning {network.name} on {device} {'with mixed precision' if device == 'cuda' else 'at fp32'}.")
    train, val = (image_feed(network.backbone.preprocessing, each.images) for each in (job.train, job.val))
    learner = Learner(network, settings.optimizer, settings.learning_rate, settings.batch_size, device)
    outcome = job.search(learner, train, val, progress)
    tuned = cast(Network, outcome.model)
    embeddings = [tuned.embed(each.images, settings.batch_size, device) for each in (job.train, job.val)]
    notice("Exporting the network. It has no text side: no other labels, inferred attributes or plain head.")
    with tempfile.TemporaryDirectory() as folder:
        written = job.write(out, tuned.export(Path(folder)), Trained({"main": tuned.head()}, outcome, *embeddings))
    checkpoint.unlink()
    return written


def _fingerprint(job: Job, network: Network) -> str:
    """Covers contents and no paths, so that a run can move to another machine."""
    digest = hashlib.sha256(f"{network.digest()} {job.method} {job.settings} {job.seed}".encode())
    for dataset, grouping in ((job.train, job.groups.train), (job.val, job.groups.val)):
        digest.update(digest_images(network.backbone.preprocessing, dataset.images))
        digest.update(job.targets(dataset).tobytes() + (grouping.numbers.tobytes() if grouping else b""))
    return digest.hexdigest()
