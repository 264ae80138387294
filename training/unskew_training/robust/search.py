"""Running every recipe through the loop, and keeping the epoch with the best validation worst group."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import nn

from unskew.evaluation.metrics import percent
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew_training.robust.checkpoints import Progress, Score
from unskew_training.robust.loop import Examples, Learner, Objective, Run, snapshot
from unskew_training.robust.tuning import Recipe


@dataclass(frozen=True)
class SearchResult:
    """The chosen model, and the best epoch of each recipe."""

    model: nn.Module
    chosen: Score
    tried: list[Score]


@dataclass(frozen=True)
class Search:
    """Groups are numbered from 0 with none empty. Only GroupDRO reads `train_groups`."""

    learner: Learner
    train: Examples
    train_groups: Array | None
    val: Examples
    val_groups: Array
    recipes: list[Recipe]
    epochs: int
    seed: int
    progress: Progress = field(default_factory=Progress)

    def run(self) -> SearchResult:
        scores = self.progress.journal.scores
        for recipe in self.recipes:
            for epoch, run in self._epochs(str(recipe), self._objective(recipe), recipe.weight_decay, self.epochs):
                correct = run.logits(self.val).argmax(axis=1) == self.val.targets
                accuracies = np.bincount(self.val_groups, correct) / np.bincount(self.val_groups)
                scores.append(
                    Score(recipe=recipe, epoch=epoch, worst_group=accuracies.min(), mean_group=accuracies.mean())
                )
                if _best(scores) is scores[-1]:
                    self.progress.best = snapshot(run.model.state_dict())
                # Epochs that are worth a checkpoint are slow enough to be worth a line.
                if self.progress.file:
                    notice(f"{recipe}, epoch {epoch} of {self.epochs}: worst group {percent(accuracies.min())}%.")
        model = copy.deepcopy(self.learner.model)
        model.load_state_dict(self.progress.best)
        tried = [_best([score for score in scores if score.recipe == recipe]) for recipe in self.recipes]
        return SearchResult(model.eval(), _best(scores), tried)

    def _objective(self, recipe: Recipe) -> Objective:
        if recipe.adjustment is not None:
            assert self.train_groups is not None
            groups = self.train_groups
            return Objective(1 / np.bincount(groups)[groups], groups, recipe.adjustment)
        if recipe.upweight is not None:
            weights = np.ones(len(self.train.targets))
            weights[self._mistakes[f"{recipe.weight_decay}/{recipe.jtt_epochs}"]] = recipe.upweight
            return Objective(weights)
        return Objective()

    @cached_property
    def _mistakes(self) -> dict[str, list[int]]:
        """JTT's first stage: the rows that ERM gets wrong, for each decay and number of epochs."""
        mistakes = self.progress.journal.mistakes
        stops = {recipe.jtt_epochs or 0 for recipe in self.recipes}
        for decay in dict.fromkeys(recipe.weight_decay for recipe in self.recipes):
            for epoch, run in self._epochs(f"first stage {decay}", Objective(), decay, max(stops)):
                if epoch in stops:
                    wrong = run.logits(self.train).argmax(axis=1) != self.train.targets
                    mistakes[f"{decay}/{epoch}"] = np.flatnonzero(wrong).tolist()
        if not any(mistakes.values()):
            notice("JTT's first stage made no mistakes, so the result is ERM's; try a larger --weight-decay.")
        return mistakes

    def _epochs(self, name: str, objective: Objective, decay: float, epochs: int) -> Iterator[tuple[int, Run]]:
        """Yield after each epoch that a run still lacks. The epoch is saved once the caller has taken its notes."""
        done = self.progress.journal.epochs.get(name, 0)
        if done == epochs:
            return
        run = Run(self.learner, self.train, objective, decay, self.seed)
        if done:
            run.restore(self.progress.current)
        for epoch in range(done + 1, epochs + 1):
            run.train_epoch(epoch)
            yield epoch, run
            self.progress.journal.epochs[name], self.progress.current = epoch, run.state()
            self.progress.save()


def _best(scores: list[Score]) -> Score:
    return max(scores, key=lambda score: score.rank)
