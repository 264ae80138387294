"""The commands of the [train] extra. They only parse, call the library and print."""

from typing import Any

import click

from unskew.cli import options
from unskew.cli.options import PATH
from unskew_training.audit import api as audit_api
from unskew_training.audit.settings import CAMS, CamClass, TauKind
from unskew_training.drafting import api as drafting_api
from unskew_training.fit import api as fit_api
from unskew_training.fit.api import Precision
from unskew_training.labelling import api as labelling_api
from unskew_training.methods.catalogue import METHODS
from unskew_training.robust import api as robust_api
from unskew_training.robust.api import GroupSource, Optimizer, TrainingMethod

_encoder = click.option("--encoder", help="hf:ID, open_clip:ARCH/TAG, or either with a local path.")
_labelled = click.option(
    "--labelled", multiple=True, metavar="DATA|URL", help="Images, or a store's feedback, to learn from. Repeatable."
)


@options.calling(drafting_api.draft)
@click.argument("classes", nargs=-1, required=True, metavar="CLASS...")
@click.option("--out", type=PATH, required=True, metavar="task.yaml", help="Where to write the task file.")
@click.option("--images", type=PATH, metavar="DATA", help="Unlabelled images, which choose among the proposals.")
@click.option("--llm", metavar="ID|URL|none", help="A transformers model, an OpenAI-style server, or none.")
@click.option("--llm-model", metavar="NAME", help="The server's model, if not the first chat model that it lists.")
@click.option("--hint", metavar="TEXT", help="What the images are, or which bias you suspect.")
@_encoder
@options.split
@options.columns
@options.device
@options.force
@options.as_json
def draft(as_json: bool, **arguments: Any) -> None:
    """Have a language model draft a task file, for you to review.

    A server's key is read from UNSKEW_LLM_API_KEY.
    """
    options.show(drafting_api.draft(**arguments), as_json)


@options.calling(fit_api.fit)
@click.argument("task", type=PATH, required=False)
@click.option("--out", type=PATH, required=True, metavar="BUNDLE", help="Where to write the bundle.")
@click.option("--method", type=click.Choice(METHODS, case_sensitive=False), help="How to debias.")
@_encoder
@click.option(
    "--precision",
    type=options.choice(Precision),
    help="Of the image graph; auto stores int8 for CPUs and fp16 for GPUs.",
)
@click.option("--fast", is_flag=True, help="On a CPU, answer easy images from a first pass at a lower resolution.")
@click.option("--slim", is_flag=True, help="Leave the encoder out, so that the bundle is small enough for git.")
@_labelled
@click.option("--unlabelled", type=PATH, metavar="DATA", help="Images like those to come, to adapt the head to.")
@click.option("--class-mix", metavar="even|A=3,B=1", help="The unlabelled images' class shares, if you know them.")
@click.option("--max-error", type=float, help="The share of any group that may get a wrong answer that is accepted.")
@click.option("--population", type=PATH, metavar="DATA", help="What --max-error is about, if not --unlabelled.")
@click.option("--none-of-these/--no-none-of-these", help="Flag images that belong to no class.")
@click.option("--keywords", type=PATH, metavar="audit.json", help="Debias against what an audit found.")
@click.option("--max-scenes", type=int, help="Past this, fewer scenes are used.")
@options.split
@options.group_by
@options.columns
@options.seed
@options.device
@options.force
@options.as_json
def fit(as_json: bool, **arguments: Any) -> None:
    """Make a debiased classifier from a task file, or go on from a bundle.

    With no TASK, make an open bundle: it has no classes, and answers any labels.
    """
    options.show_report(fit_api.fit(**arguments), as_json)


@options.calling(labelling_api.suggest)
@click.argument("task", type=PATH)
@click.argument("pool", type=PATH)
@click.option("--out", type=PATH, metavar="todo.csv", help="Where to write the table to fill in.")
@click.option("--count", type=int, help="How many images to choose.")
@click.option("--random", is_flag=True, help="Draw them at random, as `fit --max-error` needs them.")
@_labelled
@_encoder
@options.split
@options.columns
@options.seed
@options.device
@options.force
@options.as_json
def suggest(as_json: bool, **arguments: Any) -> None:
    """List the images of POOL that are most worth a label.

    TASK is a task file or a bundle.
    """
    options.show(labelling_api.suggest(**arguments), as_json)


@options.calling(labelling_api.suggest)
@click.argument("task", type=PATH)
@click.argument("pool", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="labels.csv", help="Where labels go. One that exists resumes.")
@click.option("--bundle", type=PATH, help="Where to write the bundle at the end; by default, beside the labels.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="The page's port; 0 takes a free one.")
@_labelled
@_encoder
@options.split
@options.columns
@options.seed
@options.device
@click.option("--force", is_flag=True, help="Replace a bundle that is at --bundle.")
@options.as_json
def label(as_json: bool, **arguments: Any) -> None:
    """Label the most useful images of POOL on a local page, and fit a bundle on them.

    TASK is a task file or a bundle.
    """
    options.show_report(labelling_api.label(**arguments), as_json)


@options.calling(audit_api.audit)
@click.argument("model")
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Where to write report.html and audit.json.")
@click.option("--method", multiple=True, help="Which to run, with commas between them.")
@click.option("--plain", is_flag=True, help="Audit a bundle's plain zero-shot head in place of the debiased one.")
@click.option("--classes", metavar="A,B,...", help="A checkpoint's classes in output order; else DATA's, sorted.")
@click.option(
    "--vig/--no-vig",
    default=None,
    help="Hide all but the heatmap's hottest part first. Off by default.",
)
@click.option(
    "--cam", metavar=f"[{'|'.join(CAMS)}]", help="The heatmap: by default a bundle's served one, else by network."
)
@click.option("--cam-class", type=options.choice(CamClass), help="The class to map.")
@click.option("--tau", type=float, help="With --vig, the heat below which a pixel is hidden, from 0 to 1.")
@click.option("--tau-kind", type=options.choice(TauKind), help="How --tau reads.")
@click.option("--captions/--no-captions", help="Take B2T's keywords from captions, besides the vocabulary.")
@click.option("--captioner", metavar="ID", help="A transformers captioner, or its folder.")
@click.option("--max-captions", type=int, metavar="N", help="Errors to caption per class.")
@click.option(
    "--vocabulary", type=PATH, metavar="FILE", help="Words of your own, one a line, beside the built-in ones."
)
@click.option("--sample", type=int, metavar="N", help="Images to mask and cluster: 500, or 40% if more.")
@click.option("--amplified", type=PATH, metavar="BUNDLE", help="FACTS's amplified model, in place of a linear one.")
@click.option("--encoder", help="The encoder that matches images to words: the bundle's, else the default of fit.")
@options.split
@options.columns
@options.seed
@options.device
@options.as_json
def audit(as_json: bool, **arguments: Any) -> None:
    """Find and name a model's biases, from class labels alone.

    MODEL is a bundle, timm:ARCH/FILE, torchvision:ARCH/FILE, or a table with the columns path and prediction.
    """
    options.show(audit_api.audit(**arguments), as_json)


@options.calling(robust_api.train)
@click.argument("bundle", type=PATH)
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="MODEL", help="Where to write the trained bundle.")
@click.option("--val", type=PATH, required=True, metavar="DATA", help="Images that choose the epoch and settings.")
@click.option("--method", type=options.choice(TrainingMethod), help="How to train.")
@click.option("--keywords", type=PATH, metavar="audit.json", help="Infer groups from an audit's keywords.")
@click.option(
    "--groups",
    type=options.choice(GroupSource),
    help="Where training groups come from; auto takes the first of these that there is.",
)
@click.option("--backbone", metavar="timm:NAME", help="Fine-tune this network, in place of training a head.")
@click.option("--image-size", type=int, help="The network's input side, if not its usual one.")
@click.option("--epochs", type=int, help="Epochs of each run.")
@click.option("--optimizer", type=options.choice(Optimizer), help="Default: sgd for a head, adamw for a network.")
@click.option("--learning-rate", type=float, help="The optimizer's step size.")
@click.option("--batch-size", type=int, help="Images a step.")
@click.option("--weight-decay", type=float, multiple=True, help="Regularisation; repeat it to try several.")
@click.option("--adjustment", type=float, multiple=True, help="GroupDRO's allowance for small groups; repeatable.")
@click.option("--jtt-epochs", type=int, multiple=True, help="Epochs of JTT's first stage; repeatable.")
@click.option("--upweight", type=float, multiple=True, help="JTT's weight on mistakes; repeatable.")
@options.split
@options.group_by
@options.columns
@options.seed
@options.device
@options.force
@options.as_json
def train(as_json: bool, **arguments: Any) -> None:
    """Train a robust classifier on labelled images.

    Trains a head on BUNDLE's frozen embeddings, or with --backbone a whole network. A killed fine-tune resumes when
    its command is run again.
    """
    options.show_report(robust_api.train(**arguments), as_json)
