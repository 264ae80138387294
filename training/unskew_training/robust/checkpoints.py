"""What a search has done so far, and the file that lets it go on after a kill."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from unskew.errors import UnskewError
from unskew.support.files import staged
from unskew.support.notices import notice
from unskew_training.robust.loop import State
from unskew_training.robust.tuning import Recipe

_VERSION = 1


class Score(BaseModel, frozen=True):
    """A recipe's validation accuracy after an epoch: in its worst group, and averaged over the groups."""

    recipe: Recipe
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
    scores: list[Score] = []


@dataclass
class Progress:
    """`best` is the model at the best score and `current` the run under way. With no `file`, nothing is saved."""

    journal: Journal = field(default_factory=Journal)
    file: Path | None = None
    best: State = field(default_factory=dict)
    current: State = field(default_factory=dict)

    def save(self) -> None:
        if self.file:
            parts = {"best": self.best, "current": self.current}
            tensors = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
            with staged(self.file) as draft:
                save_file(tensors, draft, {"journal": self.journal.model_dump_json()})


def checkpoint_of(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.checkpoint")


def resume(file: Path, fingerprint: str) -> Progress:
    """Take up the checkpoint in `file`, if there is one. `fingerprint` names all that the training depends on."""
    if not file.exists():
        return Progress(Journal(fingerprint=fingerprint), file)
    try:
        with safe_open(file, "pt") as stored:
            journal = Journal.model_validate_json((stored.metadata() or {}).get("journal", ""))
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    except (SafetensorError, ValidationError, OSError) as error:
        raise UnskewError(f"{file}: not a checkpoint that can be read; move it away or choose another --out") from error
    if journal.version > _VERSION:
        raise UnskewError(f"{file}: a newer release wrote this checkpoint; upgrade unskew")
    if journal.fingerprint != fingerprint:
        raise UnskewError(
            f"{file}: an unfinished run with other data or settings; repeat its command, or delete it to start again"
        )
    notice(f"Resuming from {file}, after {sum(journal.epochs.values())} epoch(s).")

    def part(prefix: str) -> State:
        return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}

    return Progress(journal, file, part("best/"), part("current/"))
