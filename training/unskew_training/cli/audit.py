"""The `audit` command. It imports its work late, to keep `--help` quick."""

from pathlib import Path

import click

from unskew.cli import options
from unskew.cli.options import PATH
from unskew_training.defaults import CAPTIONER

METHODS = ("b2t", "domino", "facts")
CAMS = ("served", "gradcam", "gradcam++", "hirescam", "scorecam", "fullgrad")


class _CamChoice(click.Choice[str]):
    """Takes the names as papers spell them too: Grad-CAM++, GradCAMPlusPlus."""

    def normalize_choice(self, choice: object, ctx: click.Context | None) -> str:
        return str(choice).lower().replace("-", "").replace("_", "").replace("plusplus", "++")


def _methods(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    asked = ",".join(values).lower().replace(",", " ").split()
    if not asked or set(asked) - set(METHODS):
        raise click.BadParameter(f"choose among {','.join(METHODS)}")
    return tuple(method for method in METHODS if method in asked)


def _share(_: click.Context, __: click.Parameter, value: float) -> float:
    if not 0 <= value <= 1:
        raise click.BadParameter("give a number from 0 to 1")
    return value


@click.command()
@click.argument("model")
@click.argument("data", type=PATH)
@click.option("--out", type=PATH, required=True, metavar="DIR", help="Where to write report.html and audit.json.")
@click.option(
    "--method", "methods", multiple=True, default=[",".join(METHODS)], callback=_methods, help="Which to run."
)
@click.option("--plain", is_flag=True, help="Audit a bundle's plain zero-shot head in place of the debiased one.")
@click.option("--classes", metavar="A,B,...", help="A checkpoint's classes in output order; else DATA's, sorted.")
@click.option("--vig/--no-vig", default=True, help="Hide all but the heatmap's hottest part before finding biases.")
@click.option("--cam", type=_CamChoice(CAMS), help="The heatmap: by default a bundle's served one, else by network.")
@click.option("--cam-class", type=click.Choice(["predicted", "true"]), default="predicted", help="The class to map.")
@click.option("--tau", default=0.7, callback=_share, help="The heat below which ViG hides a pixel, from 0 to 1.")
@click.option("--tau-kind", type=click.Choice(["quantile", "absolute"]), default="quantile", help="How --tau reads.")
@click.option(
    "--captions/--no-captions", default=True, help="Take B2T's keywords from captions, besides the vocabulary."
)
@click.option("--captioner", default=CAPTIONER, metavar="ID", help="A transformers captioner, or its folder.")
@click.option("--max-captions", type=click.IntRange(1), default=32, metavar="N", help="Errors to caption per class.")
@click.option(
    "--vocabulary", type=PATH, metavar="FILE", help="Words of your own, one a line, beside the built-in ones."
)
@click.option("--sample", type=click.IntRange(10), metavar="N", help="Images to mask and cluster: 500, or 40% if more.")
@click.option("--amplified", type=PATH, metavar="BUNDLE", help="FACTS's amplified model, in place of a linear one.")
@click.option("--encoder", help="The encoder that matches images to words: the bundle's, else the default of fit.")
@options.split
@options.seed
@options.device
@options.as_json
def audit(
    model: str,
    data: Path,
    out: Path,
    split: str | None,
    as_json: bool,
    **settings: object,
) -> None:
    """Find and name a model's biases, from class labels alone.

    MODEL is a bundle, timm:ARCH/FILE, torchvision:ARCH/FILE, or a table with the columns path and prediction.
    """
    from unskew_training.audit.auditing import run_audit
    from unskew_training.audit.report import summary, write_report
    from unskew_training.audit.settings import Settings

    if out.exists() and not out.is_dir():
        raise click.BadParameter(f"{out} is a file; name a folder", param_hint="--out")
    findings, evidence = run_audit(model, data, split, Settings.model_validate(settings))
    write_report(out, findings, evidence)
    if as_json:
        options.print_json(findings.model_dump(mode="json"))
    else:
        click.echo(f"{summary(findings)}\nSee {out / 'report.html'}")
