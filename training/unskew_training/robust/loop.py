"""The one training loop. Heads and networks differ in their `Trainable`, and methods only in their `Objective`.

ERM: Vapnik, "Principles of Risk Minimization for Learning Theory", NIPS 1991.
JTT: Liu et al., "Just Train Twice: Improving Group Robustness without Training Group Information", ICML 2021.
GroupDRO: Sagawa et al., "Distributionally Robust Neural Networks for Group Shifts", ICLR 2020.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from unskew.errors import UnskewError
from unskew.support.arrays import Array

# How fast GroupDRO moves weight between groups. It is small, so that one batch's noisy losses move little.
_GROUP_STEP = 0.01

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": partial(torch.optim.SGD, momentum=0.9),
    "adamw": torch.optim.AdamW,
}

State = dict[str, Tensor]
# Given each batch's row numbers, yields the model's input for each batch.
Feed = Callable[[Sequence[Array]], Iterable[Tensor]]


@dataclass(frozen=True)
class Objective:
    """With `weights`, examples are drawn in proportion to them, with replacement.

    With `groups`, numbered from 0, the loss is GroupDRO's, and `adjustment` is its allowance for small groups.
    """

    weights: Array | None = None
    groups: Array | None = None
    adjustment: float = 0.0


def erm() -> Objective:
    """Empirical risk minimisation: the mean loss."""
    return Objective()


def jtt(count: int, mistakes: list[int], upweight: float) -> Objective:
    """The second stage of Just Train Twice: of `count` rows, those that ERM got wrong are drawn more often."""
    weights = np.ones(count)
    weights[mistakes] = upweight
    return Objective(weights)


def group_dro(groups: Array, adjustment: float) -> Objective:
    """Batches that are balanced over the groups, with weight moving to the group of highest loss."""
    return Objective(1 / np.bincount(groups)[groups], groups, adjustment)


class GroupDROLoss(nn.Module):
    """q_g <- q_g * exp(step * (L_g + adjustment / sqrt(n_g))), normalised; the loss is then sum_g q_g L_g."""

    log_q: Tensor
    allowance: Tensor

    def __init__(self, sizes: Array, adjustment: float) -> None:
        super().__init__()
        self.register_buffer("log_q", torch.zeros(len(sizes)).log_softmax(0))
        self.register_buffer("allowance", adjustment / torch.tensor(sizes).float().sqrt())

    def forward(self, losses: Tensor, groups: Tensor) -> Tensor:
        members = (groups == torch.arange(len(self.log_q), device=groups.device)[:, None]).float()
        means = (members * losses).sum(1) / members.sum(1).clamp(min=1)
        self.log_q = (self.log_q + _GROUP_STEP * (means.detach() + self.allowance)).log_softmax(0)
        return (self.log_q.exp() * means).sum()


@dataclass(frozen=True)
class Trainable:
    """`model` maps a feed's batch to logits, and is copied for each run. Parameters named in `free` never decay."""

    model: nn.Module
    optimizer: str
    learning_rate: float
    batch_size: int
    device: str = "cpu"
    free: frozenset[str] = frozenset()


@dataclass(frozen=True)
class LabelledFeed:
    feed: Feed
    targets: Array


class Trainer:
    """A model in training. Each epoch is seeded by its number, so `state` is all that resuming needs."""

    def __init__(
        self, trainable: Trainable, examples: LabelledFeed, objective: Objective, decay: float, seed: int
    ) -> None:
        self._trainable, self._examples, self._objective, self._seed = trainable, examples, objective, seed
        self.model = copy.deepcopy(trainable.model)
        self._parts = nn.ModuleDict({"model": self.model})
        if objective.groups is not None:
            self._parts["loss"] = GroupDROLoss(np.bincount(objective.groups), objective.adjustment)
        self._parts.to(trainable.device)
        free = [each for name, each in self.model.named_parameters() if name in trainable.free]
        decaying = [each for name, each in self.model.named_parameters() if name not in trainable.free]
        self._optimizer = _OPTIMIZERS[trainable.optimizer](
            [{"params": decaying, "weight_decay": decay}, {"params": free, "weight_decay": 0}], trainable.learning_rate
        )
        self._mixed = trainable.device == "cuda"
        bfloat = not self._mixed or torch.cuda.is_bf16_supported(including_emulation=False)
        self._half = torch.bfloat16 if bfloat else torch.float16
        self._scaler = torch.amp.GradScaler("cuda", enabled=not bfloat)

    def train_epoch(self, epoch: int) -> None:
        random = np.random.default_rng([self._seed, epoch])
        torch.manual_seed(int(random.integers(2**63)))
        batches, groups = self._draw(random), self._objective.groups
        self.model.train()
        for inputs, rows in zip(self._examples.feed(batches), batches, strict=True):
            losses = cross_entropy(self._forward(inputs), self._tensor(self._examples.targets[rows]), reduction="none")
            loss = losses.mean() if groups is None else self._parts["loss"](losses, self._tensor(groups[rows]))
            self._optimizer.zero_grad()
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()

    @torch.no_grad()
    def logits(self, examples: LabelledFeed) -> Array:
        self.model.eval()
        batches = in_order(len(examples.targets), self._trainable.batch_size)
        logits = torch.cat([self._forward(inputs) for inputs in examples.feed(batches)])
        if not logits.isfinite().all():
            raise UnskewError("training diverged; lower --learning-rate or --weight-decay")
        return logits.cpu().numpy()

    def is_right(self, examples: LabelledFeed) -> Array:
        return self.logits(examples).argmax(axis=1) == examples.targets

    def state(self) -> State:
        moments = {
            f"optimizer.{index}.{name}": moment
            for index, named in self._optimizer.state_dict()["state"].items()
            for name, moment in named.items()
        }
        return snapshot(self._parts.state_dict() | moments)

    def restore(self, state: State) -> None:
        self._parts.load_state_dict({name: state[name] for name in self._parts.state_dict()})
        moments: defaultdict[int, State] = defaultdict(dict)
        for key in state.keys() - self._parts.state_dict().keys():
            _, index, name = key.split(".")
            moments[int(index)][name] = state[key].clone()
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})

    def _draw(self, random: np.random.Generator) -> list[Array]:
        count, weights = len(self._examples.targets), self._objective.weights
        rows = random.permutation(count) if weights is None else random.choice(count, count, p=weights / weights.sum())
        # Even batches, because a last one of a single image breaks batch norm.
        return np.array_split(rows, min(math.ceil(count / self._trainable.batch_size), count // 2))

    def _forward(self, inputs: Tensor) -> Tensor:
        with torch.autocast(self._trainable.device, self._half, enabled=self._mixed):
            return self.model(inputs.to(self._trainable.device)).float()

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self._trainable.device)


def in_order(count: int, batch_size: int) -> list[Array]:
    return np.array_split(np.arange(count), math.ceil(count / batch_size))


def snapshot(state: State) -> State:
    return {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()}
