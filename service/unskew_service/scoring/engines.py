"""What an engine is, and the one that uses this machine's cores or GPU."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from unskew.bundle import Bundle
from unskew.predictor import Predictor
from unskew.support.notices import notice
from unskew_service.scoring.output import Job, Output
from unskew_service.scoring.scorer import Scorer, Step


class Engine(Protocol):
    def score(self, output: Output, job: Job, parts: Sequence[int]) -> Iterator[Step]:
        """Start up, and return the steps. When they have all been taken, the parts are written."""


class LocalEngine:
    def __init__(self, bundle: Bundle, device: str, workers: int | None) -> None:
        self._predictor = Predictor(bundle, device, workers)
        notice(self._predictor.describe())

    def score(self, output: Output, job: Job, parts: Sequence[int]) -> Iterator[Step]:
        return Scorer(self._predictor, output, job).score(parts)
