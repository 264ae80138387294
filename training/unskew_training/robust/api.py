"""`unskew.train`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge, Gt, Interval

from unskew.errors import ArgumentError, UnskewError
from unskew.support.notices import notice
from unskew.support.public import Count, Device, Seed, public

if TYPE_CHECKING:
    from unskew.classifier import Classifier, Model
    from unskew.data.datasets import Data
    from unskew.results import Result
    from unskew.support.public import StrPath

TrainingMethod = Literal["erm", "jtt", "groupdro"]
GroupSource = Literal["auto", "data", "keywords", "task"]
Optimizer = Literal["sgd", "adamw"]
_Amount = Annotated[float, Ge(0)]
_Positive = Annotated[float, Gt(0)]
_METHOD_OF_ARGUMENT = {"adjustment": "groupdro", "jtt_epochs": "jtt", "upweight": "jtt"}


@public
def train(
    bundle: "Model",
    data: "Data",
    *,
    val: "Data",
    out: "StrPath | None" = None,
    method: TrainingMethod = "groupdro",
    keywords: "StrPath | Result | None" = None,
    groups: GroupSource = "auto",
    backbone: str | None = None,
    image_size: Annotated[int, Interval(ge=32, le=2048)] | None = None,
    epochs: Count | None = None,
    optimizer: Optimizer | None = None,
    learning_rate: _Positive | None = None,
    batch_size: Annotated[int, Ge(2)] | None = None,
    weight_decay: tuple[_Amount, ...] | _Amount | None = None,
    adjustment: tuple[_Amount, ...] | _Amount | None = None,
    jtt_epochs: tuple[Count, ...] | Count | None = None,
    upweight: tuple[_Positive, ...] | _Positive | None = None,
    split: str | None = None,
    group_by: str | None = None,
    columns: dict[str, str] | None = None,
    seed: Seed = 0,
    device: Device = "auto",
    force: bool = False,
) -> "Classifier":
    """Train a head on the frozen embeddings of a classifier or a bundle, or with `backbone` a whole network.

    `val` chooses the epoch, and among the values of each setting that is given several. A setting left at None gets
    values that suit a head or a network. `keywords` is an audit, or its audit.json. Without `out`, the bundle lasts as
    long as the classifier does, and a fine-tune cannot resume. The figures on `val` are in the classifier's `report`.
    """
    hyperparameters = {
        "epochs": epochs,
        "optimizer": optimizer,
        "learning_rate": learning_rate,
        "batch_size": batch_size,
        "weight_decay": weight_decay,
        "adjustment": adjustment,
        "jtt_epochs": jtt_epochs,
        "upweight": upweight,
    }
    if image_size and not backbone:
        raise ArgumentError("image_size", "it needs --backbone")
    if groups == "keywords" and keywords is None:
        raise ArgumentError("groups", "--groups keywords needs --keywords")
    for argument, needed in _METHOD_OF_ARGUMENT.items():
        if hyperparameters[argument] not in (None, ()) and method != needed:
            raise ArgumentError(argument, f"it needs --method {needed}")
    from unskew.classifier import Destination, bundle_of
    from unskew.data.datasets import load_dataset
    from unskew_training.fit.inputs import refuse_to_lose_bound
    from unskew_training.robust.data import FrozenEmbeddings, apart_from, with_every_class

    # What can be refused comes ahead of the first pass over the images.
    destination, start = Destination(out, force), bundle_of(bundle)
    refuse_to_lose_bound(start)
    task, needs_groups = start.task, method == "groupdro"
    read = partial(load_dataset, task=task, group_by=group_by, columns=columns)
    train_set = with_every_class(read(data, split=split, usual_split="train"), task)
    val_set = with_every_class(read(val, usual_split="val"), task)
    if needs_groups and groups == "data" and not train_set.attributes:
        raise UnskewError(f"{train_set.name}: it has no attribute column, which --groups data needs")
    # Only now, so that bad data does not wait for torch.
    from unskew_training.backbones.backbone import torch_device
    from unskew_training.fit.keywords import Words
    from unskew_training.fit.prompt_selection import read_audit
    from unskew_training.robust.groups import GroupFinder
    from unskew_training.robust.models import ImageCheck, load_network
    from unskew_training.robust.search import FOR_A_NETWORK, Checkpoint, for_a_head
    from unskew_training.robust.training import Training, TrainingReport, fine_tune, train_head

    words = Words({}, {}, {}) if keywords is None else read_audit(keywords, task)[0]
    trains_on = torch_device(device) if backbone else "cpu"
    network = load_network(backbone, image_size, task.labels) if backbone else None
    checkpoint = Checkpoint.beside(destination.folder) if network else Checkpoint()

    # A run of an earlier format can go on only with the very images that it began with.
    if checkpoint.journal.version > 1:
        train_set = apart_from(val_set, train_set)
    embeddings = FrozenEmbeddings(bundle, device)
    check = ImageCheck(network.backbone.preprocessing) if network else None
    train_set, val_set = (with_every_class((check or embeddings).readable(each), task) for each in (train_set, val_set))
    finder = GroupFinder(start, embeddings.of, words.sides, groups, group_by)
    found = finder.find(train_set, val_set, for_training=needs_groups)
    settings = (FOR_A_NETWORK if network else for_a_head(len(train_set.examples))).overridden(hyperparameters)
    training = Training(start, train_set, val_set, found, words.keywords, method, settings, seed)
    if network and check:
        written, evaluation = fine_tune(training, network, check.digests, checkpoint, trains_on, destination.folder)
    else:
        trained = train_head(training, embeddings.of(train_set), embeddings.of(val_set))
        written, evaluation = training.write(destination.folder, start.encoder, trained)

    if destination.is_kept:
        notice(f"Wrote {destination.folder}.")
    notice("These images chose its settings, so confirm with `unskew evaluate` on others.")
    unreadable = (*train_set.unreadable, *val_set.unreadable)
    report = TrainingReport(evaluation, written.id, written.manifest.settings, unreadable)
    return destination.classifier(written, device, report)
