"""`unskew.draft`."""

from pathlib import Path
from typing import TYPE_CHECKING

from unskew.errors import ArgumentError, UnskewError
from unskew.support.public import Device, public
from unskew_training.defaults import ENCODER, LANGUAGE_MODEL

if TYPE_CHECKING:
    from collections.abc import Iterable

    from unskew.support.public import StrPath
    from unskew_training.drafting.task_file import Draft


@public
def draft(
    classes: "Iterable[str]",
    *,
    out: "StrPath | None" = None,
    llm: str = LANGUAGE_MODEL,
    llm_model: str | None = None,
    hint: str = "",
    encoder: str = ENCODER,
    device: Device = "auto",
    force: bool = False,
) -> "Draft":
    """Have a language model draft a task for these classes. `fit` takes the result as it is, or its file at `out`."""
    names = [classes] if isinstance(classes, str) else list(map(str, classes))
    if len(names) < 2:
        raise ArgumentError("classes", "name at least two classes")
    from unskew.runtime.embedding import Embedder
    from unskew.task_sources import task_of
    from unskew_training.drafting.interview import interview
    from unskew_training.drafting.language_models import open_language_model
    from unskew_training.drafting.task_file import Draft
    from unskew_training.drafting.vetting import vetted_task
    from unskew_training.export.library import exported_encoder

    file = None if out is None else Path(out)
    if file and (file.is_dir() or (file.exists() and file.stat().st_size and not force)):
        raise UnskewError(f"{file}: it exists; choose another --out, or replace a file with --force")
    bare = task_of(names, "CLASS").model_copy(update={"name": file.stem} if file else {})
    model = open_language_model(llm, llm_model, device)
    proposal = interview(bare, hint, model)
    task = vetted_task(bare, proposal, Embedder(exported_encoder(encoder, "fp32")).sentences)
    drafted = Draft(task, model.name, file)
    if file:
        drafted.save(file)
    return drafted
