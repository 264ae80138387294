"""`unskew.train`."""

from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Gt, Interval

from unskew.errors import ArgumentError
from unskew.support.public import Count, Device, Seed, public
from unskew_training.robust.request import GroupSource, Optimizer, TrainingMethod, TrainRequest

if TYPE_CHECKING:
    from unskew.classifier import Classifier, Model
    from unskew.data.datasets import Data
    from unskew.results import Result
    from unskew.support.public import StrPath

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
    request = TrainRequest(**locals())
    if image_size and not backbone:
        raise ArgumentError("image_size", "it needs --backbone")
    if groups == "keywords" and keywords is None:
        raise ArgumentError("groups", "--groups keywords needs --keywords")
    for argument, needed in _METHOD_OF_ARGUMENT.items():
        if getattr(request, argument) not in (None, ()) and method != needed:
            raise ArgumentError(argument, f"it needs --method {needed}")
    from unskew_training.robust.running import run_train

    return run_train(request)
