"""The `report` of a classifier that `unskew.train` made."""

from dataclasses import asdict, dataclass
from typing import Any

from unskew.data.examples import Unreadable
from unskew.evaluation.report import Evaluation
from unskew.results import Result


@dataclass(frozen=True, repr=False)
class TrainingReport(Result):
    """`evaluation` is of the validation images, which chose the epoch and `settings`."""

    evaluation: Evaluation
    model: str
    settings: dict[str, Any]
    unreadable: tuple[Unreadable, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        own = {"model": self.model, "settings": self.settings, "unreadable": list(map(asdict, self.unreadable))}
        return self.evaluation.to_dict() | own

    def to_text(self) -> str:
        left_out = f"\nLeft out {len(self.unreadable)} unreadable image(s)." if self.unreadable else ""
        return self.evaluation.to_text() + left_out

    def _rows(self) -> list[dict[str, Any]]:
        return self.evaluation._rows()
