"""The model under audit, whatever it came as."""

from dataclasses import dataclass

from unskew.data.datasets import Dataset
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training.audit.maps import Mapper


@dataclass(frozen=True)
class Subject:
    """`probabilities` is (images of `dataset`, classes of `task`).

    `mapper` is None for a model without heatmaps. `image_encoder` is the model's own, if it has a text side to match.
    """

    name: str
    task: Task
    dataset: Dataset
    probabilities: Array
    mapper: Mapper | None = None
    image_encoder: ImageEncoder | None = None
