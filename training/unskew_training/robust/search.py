"""Grid search over the hyperparameters, and the checkpoint that lets it go on after a kill.

Every point goes through the loop, and the epoch with the best validation worst group is kept.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import nn

from unskew.errors import UnskewError
from unskew.evaluation.metrics import percent
from unskew.support.arrays import Array
from unskew.support.files import staged
from unskew.support.notices import notice
from unskew_training.robust.loop import (
    LabelledFeed,
    Objective,
    State,
    Trainable,
    Trainer,
    erm,
    group_dro,
    jtt,
    snapshot,
)

# From version 2, a run leaves its validation images out of training.
_VERSION = 2


class GridPoint(BaseModel, frozen=True):
    """One point of the grid. What the method does not use is None."""

    weight_decay: float
    adjustment: float | None = None
    jtt_epochs: int | None = None
    upweight: float | None = None

    def __str__(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in self if value is not None)


@dataclass(frozen=True)
class Hyperparameters:
    """Each tuple is an axis of the grid that validation chooses from."""

    epochs: int
    optimizer: str
    learning_rate: float
    batch_size: int
    weight_decay: tuple[float, ...]
    adjustment: tuple[float, ...]
    jtt_epochs: tuple[int, ...]
    upweight: tuple[float, ...]

    def overridden(self, arguments: Mapping[str, Any]) -> Self:
        """With what `arguments` give. One value stands for an axis of one point."""
        given: dict[str, Any] = {}
        for name, usual in vars(self).items():
            if (value := arguments.get(name)) not in (None, ()):
                given[name] = (value,) if isinstance(usual, tuple) and not isinstance(value, tuple) else value
        return replace(self, **given)

    def grid(self, method: str) -> list[GridPoint]:
        """Strongest decay first, so that it wins a tie."""
        axes = {name: sorted(set(getattr(self, name)), reverse=True) for name in AXES[method]}
        return [GridPoint(**dict(zip(axes, point, strict=True))) for point in product(*axes.values())]


AXES = {
    "erm": ("weight_decay",),
    "jtt": ("weight_decay", "jtt_epochs", "upweight"),
    "groupdro": ("weight_decay", "adjustment"),
}


def for_a_head(images: int) -> Hyperparameters:
    """A run on frozen embeddings is quick, so the grid is wide and validation does the choosing."""
    return Hyperparameters(
        epochs=30,
        optimizer="sgd",
        learning_rate=0.3,
        # Small data sets get small batches, or their epochs would hold too few steps to learn in.
        batch_size=min(max(images // 8, 16), 256),
        weight_decay=(0.1, 0.03, 0.01, 0.003, 0.001),
        adjustment=(0, 1, 2),
        jtt_epochs=(1, 10),
        upweight=(5, 20, 50, 100),
    )


# Every point of a network's grid is a whole training run, so there are few. The papers use SGD, but the rate
# that it needs differs a hundredfold between checkpoints. A decay of 1 shrinks weights as fast as their strongest.
FOR_A_NETWORK = Hyperparameters(
    epochs=20,
    optimizer="adamw",
    learning_rate=0.0001,
    batch_size=64,
    weight_decay=(1, 0.01),
    adjustment=(0,),
    jtt_epochs=(1,),
    upweight=(50,),
)


class EpochScore(BaseModel, frozen=True):
    """Validation accuracy after an epoch: in the worst group, and over the groups. `recipe` is a stored name."""

    recipe: GridPoint
    epoch: int
    worst_group: float
    mean_group: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.worst_group, self.mean_group


class Journal(BaseModel):
    """`epochs` counts each run's finished epochs. `mistakes` holds the rows that JTT's first stage got wrong."""

    version: int = _VERSION
    fingerprint: str = ""
    epochs: dict[str, int] = {}
    mistakes: dict[str, list[int]] = {}
    scores: list[EpochScore] = []


@dataclass
class Checkpoint:
    """`best` is the model at the best score and `current` the run under way. With no `file`, nothing is saved."""

    journal: Journal = field(default_factory=Journal)
    file: Path | None = None
    best: State = field(default_factory=dict)
    current: State = field(default_factory=dict)

    @classmethod
    def beside(cls, out: Path) -> Self:
        """The checkpoint of the run that writes a bundle to `out`. It is empty if there is no file yet."""
        file = out.resolve().with_name(f"{out.resolve().name}.checkpoint")
        if not file.exists():
            return cls(file=file)
        try:
            with safe_open(file, "pt") as stored:
                journal = Journal.model_validate_json((stored.metadata() or {}).get("journal", ""))
                tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
        except (SafetensorError, ValidationError, OSError) as error:
            advice = "move it away or choose another --out"
            raise UnskewError(f"{file}: not a checkpoint that can be read; {advice}") from error
        if journal.version > _VERSION:
            raise UnskewError(f"{file}: a newer release wrote this checkpoint; upgrade unskew")

        def part(prefix: str) -> State:
            return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

        return cls(journal, file, part("best/"), part("current/"))

    def claim(self, fingerprint: str) -> None:
        """Begin a run, or resume the same one. `fingerprint` names all that the training depends on."""
        if not self.journal.epochs:
            self.journal.fingerprint = fingerprint
        elif self.journal.fingerprint == fingerprint:
            notice(f"Resuming from {self.file}, after {sum(self.journal.epochs.values())} epoch(s).")
        else:
            advice = "repeat its command, or delete it to start again"
            raise UnskewError(f"{self.file}: an unfinished run with other data or settings; {advice}")

    def save(self) -> None:
        if self.file:
            parts = {"best": self.best, "current": self.current}
            tensors = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
            with staged(self.file) as draft:
                save_file(tensors, draft, {"journal": self.journal.model_dump_json()})


@dataclass(frozen=True)
class SearchResult:
    """The chosen model, and the best epoch of each point of the grid."""

    model: nn.Module
    chosen: EpochScore
    tried: list[EpochScore]


@dataclass(frozen=True)
class GridSearch:
    """Groups are numbered from 0 with none empty. Only GroupDRO reads `train_groups`."""

    trainable: Trainable
    train: LabelledFeed
    train_groups: Array | None
    val: LabelledFeed
    val_groups: Array
    grid: list[GridPoint]
    epochs: int
    seed: int
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def run(self) -> SearchResult:
        scores = self.checkpoint.journal.scores
        for point in self.grid:
            for epoch, run in self._epochs(str(point), self._objective(point), point.weight_decay, self.epochs):
                correct = run.is_right(self.val)
                accuracies = np.bincount(self.val_groups, correct) / np.bincount(self.val_groups)
                scores.append(
                    EpochScore(recipe=point, epoch=epoch, worst_group=accuracies.min(), mean_group=accuracies.mean())
                )
                if _best(scores) is scores[-1]:
                    self.checkpoint.best = snapshot(run.model.state_dict())
                # Epochs that are worth a checkpoint are slow enough to be worth a line.
                if self.checkpoint.file:
                    notice(f"{point}, epoch {epoch} of {self.epochs}: worst group {percent(accuracies.min())}%.")
        model = copy.deepcopy(self.trainable.model)
        model.load_state_dict(self.checkpoint.best)
        tried = [_best([score for score in scores if score.recipe == point]) for point in self.grid]
        return SearchResult(model.eval(), _best(scores), tried)

    def _objective(self, point: GridPoint) -> Objective:
        if point.adjustment is not None:
            assert self.train_groups is not None
            return group_dro(self.train_groups, point.adjustment)
        if point.upweight is not None:
            mistakes = self._mistakes[f"{point.weight_decay}/{point.jtt_epochs}"]
            return jtt(len(self.train.targets), mistakes, point.upweight)
        return erm()

    @cached_property
    def _mistakes(self) -> dict[str, list[int]]:
        """JTT's first stage: the rows that ERM gets wrong, for each decay and number of epochs."""
        mistakes = self.checkpoint.journal.mistakes
        stops = {point.jtt_epochs or 0 for point in self.grid}
        for decay in dict.fromkeys(point.weight_decay for point in self.grid):
            for epoch, run in self._epochs(f"first stage {decay}", erm(), decay, max(stops)):
                if epoch in stops:
                    mistakes[f"{decay}/{epoch}"] = np.flatnonzero(~run.is_right(self.train)).tolist()
        if not any(mistakes.values()):
            notice("JTT's first stage made no mistakes, so the result is ERM's; try a larger --weight-decay.")
        return mistakes

    def _epochs(self, name: str, objective: Objective, decay: float, epochs: int) -> Iterator[tuple[int, Trainer]]:
        """Yield after each epoch that a run still lacks. The epoch is saved once the caller has taken its notes."""
        done = self.checkpoint.journal.epochs.get(name, 0)
        if done == epochs:
            return
        run = Trainer(self.trainable, self.train, objective, decay, self.seed)
        if done:
            run.restore(self.checkpoint.current)
        for epoch in range(done + 1, epochs + 1):
            run.train_epoch(epoch)
            yield epoch, run
            self.checkpoint.journal.epochs[name], self.checkpoint.current = epoch, run.state()
            self.checkpoint.save()


def _best(scores: list[EpochScore]) -> EpochScore:
    return max(scores, key=lambda score: score.rank)
