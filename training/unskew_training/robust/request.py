"""What `unskew.train` was asked for. Its signature holds the defaults."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from unskew.classifier import Model
    from unskew.data.datasets import Data
    from unskew.results import Result
    from unskew.support.public import StrPath

TrainingMethod = Literal["erm", "jtt", "groupdro"]
GroupSource = Literal["auto", "data", "keywords", "task"]
Optimizer = Literal["sgd", "adamw"]


@dataclass(frozen=True)
class TrainRequest:
    bundle: "Model"
    data: "Data"
    val: "Data"
    out: "StrPath | None"
    method: TrainingMethod
    keywords: "StrPath | Result | None"
    groups: GroupSource
    backbone: str | None
    image_size: int | None
    epochs: int | None
    optimizer: Optimizer | None
    learning_rate: float | None
    batch_size: int | None
    weight_decay: tuple[float, ...] | float | None
    adjustment: tuple[float, ...] | float | None
    jtt_epochs: tuple[int, ...] | int | None
    upweight: tuple[float, ...] | float | None
    split: str | None
    group_by: str | None
    columns: dict[str, str] | None
    seed: int
    device: str
    force: bool
