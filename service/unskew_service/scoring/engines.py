"""What an engine is, and the one that uses this machine's cores or GPU."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Model, predictor_of
from unskew.predictor import Predictor
from unskew.support.notices import notice
from unskew_service.scoring.inputs import Held
from unskew_service.scoring.output import Output, ScoringJob
from unskew_service.scoring.scorer import PartScorer, Step


class Engine(Protocol):
    def score(self, output: Output, job: ScoringJob, parts: Sequence[int], held: Held) -> Iterator[Step]:
        """Start up, and return the steps. When they have all been taken, the parts are written."""


class LocalEngine:
    def __init__(self, model: Model, bundle: Bundle, device: str, workers: int | None) -> None:
        if isinstance(model, Classifier) and workers is None:
            self._predictor = predictor_of(model, device)
        else:
            device = model.device if isinstance(model, Classifier) and device == "auto" else device
            self._predictor = Predictor(bundle, device, workers)
            notice(self._predictor.describe())

    def score(self, output: Output, job: ScoringJob, parts: Sequence[int], held: Held) -> Iterator[Step]:
        return PartScorer(self._predictor, output, job, held).score(parts)
