"""Training a whole network, through kills, up to its bundle."""

import hashlib
import tempfile
from pathlib import Path
from typing import cast

from unskew.bundle import Bundle
from unskew.evaluation.report import Evaluation
from unskew.support.notices import notice
from unskew_training.robust.checkpoints import checkpoint_of, resume
from unskew_training.robust.loop import Learner
from unskew_training.robust.network import Network, image_feed
from unskew_training.robust.training import Trained, Training


def fine_tune(
    training: Training, network: Network, image_digests: list[bytes], device: str, out: Path
) -> tuple[Bundle, Evaluation]:
    """The checkpoint beside `out` is deleted only once the bundle is there.

    `image_digests` are of the training images and of the validation images.
    """
    tuning, checkpoint = training.tuning, checkpoint_of(out)
    progress = resume(checkpoint, _fingerprint(training, network, image_digests))
    notice(f"Fine-tuning {network.name} on {device} {'with mixed precision' if device == 'cuda' else 'at fp32'}.")
    train, val = (image_feed(network.backbone.preprocessing, each.images) for each in (training.train, training.val))
    learner = Learner(network, tuning.optimizer, tuning.learning_rate, tuning.batch_size, device)
    searched = training.search(learner, train, val, progress)
    tuned = cast(Network, searched.model)
    embeddings = [tuned.embed(each.images, tuning.batch_size, device) for each in (training.train, training.val)]
    notice("Exporting the network. It has no text side: no other labels, inferred attributes or plain head.")
    with tempfile.TemporaryDirectory() as folder:
        written = training.write(
            out, tuned.export(Path(folder)), Trained({"main": tuned.head()}, searched, *embeddings)
        )
    checkpoint.unlink()
    return written


def _fingerprint(training: Training, network: Network, image_digests: list[bytes]) -> str:
    """Covers contents and no paths, so that a run can move to another machine."""
    # Under the name that checkpoints already hold it by.
    tuning = repr(training.tuning).replace("Tuning", "Settings", 1)
    digest = hashlib.sha256(f"{network.digest()} {training.method} {tuning} {training.seed}".encode())
    parts = (training.train, training.val), (training.groups.train, training.groups.val), image_digests
    for dataset, grouping, images in zip(*parts, strict=True):
        digest.update(images)
        digest.update(training.targets(dataset).tobytes() + (grouping.numbers.tobytes() if grouping else b""))
    return digest.hexdigest()
