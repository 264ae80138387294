"""`draft` and `fit`. Each imports its work late, to keep `--help` quick."""

from pathlib import Path

import click

from unskew import options
from unskew.options import PATH
from unskew_training.defaults import ENCODER, LANGUAGE_MODEL, MAX_SCENES

METHODS = ("auto", "plain", "prism", "prism-mini", "scenes", "orth-cali", "roboshot", "keywords")

_encoder = click.option("--encoder", default=ENCODER, help="hf:ID, open_clip:ARCH/TAG, or either with a local path.")


@click.command()
@click.argument("classes", nargs=-1, required=True, metavar="CLASS...")
@click.option("--out", type=PATH, required=True, metavar="task.yaml", help="Where to write the task file.")
@click.option("--llm", default=LANGUAGE_MODEL, metavar="ID|URL", help="A transformers model or an OpenAI-style server.")
@click.option("--llm-model", metavar="NAME", help="The server's model, if not the first that it lists.")
@click.option("--hint", default="", metavar="TEXT", help="What the images are, or which bias you suspect.")
@_encoder
@options.device
@options.force
@options.as_json
def draft(
    classes: tuple[str, ...],
    out: Path,
    llm: str,
    llm_model: str | None,
    hint: str,
    encoder: str,
    device: str,
    force: bool,
    as_json: bool,
) -> None:
    """Have a language model draft a task file, for you to review.

    A server's key is read from UNSKEW_LLM_API_KEY.
    """
    if len(classes) < 2:
        raise click.BadParameter("name at least two classes", param_hint="CLASS...")
    from unskew.embedding import SentenceEmbedder
    from unskew.errors import UnskewError
    from unskew.task import task_of
    from unskew_training.drafting.interview import interview
    from unskew_training.drafting.language_models import open_language_model
    from unskew_training.drafting.task_file import write_task_file
    from unskew_training.drafting.vetting import vetted_task
    from unskew_training.export.library import exported_encoder

    if out.is_dir() or (out.exists() and out.stat().st_size and not force):
        raise UnskewError(f"{out}: it exists; choose another --out, or replace a file with --force")
    bare = task_of(classes, "CLASS").model_copy(update={"name": out.stem})
    model = open_language_model(llm, llm_model, device)
    proposal = interview(bare, hint, model)
    task = vetted_task(bare, proposal, SentenceEmbedder(exported_encoder(encoder, "fp32")))
    write_task_file(out, task, model.name)
    if as_json:
        options.print_json({"path": str(out), "task": task.model_dump(mode="json")})
    else:
        click.echo(f"Wrote {out}. Review it, then run: unskew fit {out} --out BUNDLE")


@click.command()
@click.argument("task", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="Where to write the bundle.")
@click.option("--method", type=click.Choice(METHODS, case_sensitive=False), default="auto", help="How to debias.")
@_encoder
@click.option(
    "--precision",
    type=click.Choice(["auto", "fp32", "fp16", "int8"], case_sensitive=False),
    default="auto",
    help="Of the image graph; auto stores int8 for CPUs and fp16 for GPUs.",
)
@click.option("--fast", is_flag=True, help="On a CPU, answer easy images from a first pass at a lower resolution.")
@click.option("--labelled", type=PATH, metavar="DATA", help="Images to choose, adjust and calibrate the head with.")
@click.option("--unlabelled", type=PATH, metavar="DATA", help="Images to self-train on.")
@click.option("--keywords", type=PATH, metavar="audit.json", help="Debias against what an audit found.")
@click.option("--max-scenes", type=click.IntRange(4), default=MAX_SCENES, help="Past this, scenes are sampled.")
@options.split
@options.group_by
@options.seed
@options.device
@options.force
@options.as_json
def fit(task: Path, out: Path, as_json: bool, **settings: object) -> None:
    """Make a debiased classifier from a task file."""
    if settings["method"] == "keywords" and not settings["keywords"]:
        raise click.UsageError("--method keywords needs --keywords audit.json")
    from unskew_training.fit_job import Settings, run_fit

    outcome = run_fit(task, out, Settings.model_validate(settings))
    if as_json:
        options.print_json(outcome.to_json())
    else:
        click.echo(outcome.to_text())
