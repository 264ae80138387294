"""What several commands share: options, the defaults of the function that they call, and printing."""

import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from unskew.support.public import RUNTIME_VARIABLE, Device, RuntimeName

if TYPE_CHECKING:
    from unskew.classifier import Classifier
    from unskew.results import Result

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(path_type=Path)


def choice(literal: Any) -> click.Choice[str]:
    return click.Choice(get_args(literal), case_sensitive=False)


def pairs(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, str] | None:
    """The callback of a repeatable option whose values look like KEY=VALUE."""
    if not all("=" in value for value in values):
        raise click.BadParameter("write it as KEY=VALUE")
    return {key.strip(): value for key, _, value in (each.partition("=") for each in values)} or None


def _export_runtime(context: click.Context, _: click.Parameter, name: str | None) -> None:
    """As a variable, it reaches every graph that the command loads, in any process that it starts."""
    if name:
        before, os.environ[RUNTIME_VARIABLE] = os.environ.get(RUNTIME_VARIABLE, ""), name
        context.call_on_close(lambda: os.environ.update({RUNTIME_VARIABLE: before}))


def device(command: F) -> F:
    runtime = click.option(
        "--runtime",
        type=choice(RuntimeName),
        envvar=RUNTIME_VARIABLE,
        callback=_export_runtime,
        expose_value=False,
        help="What runs images on a CPU.  [default: auto, the quicker for the processor]",
    )
    place = click.option(
        "--device", type=choice(Device), default="auto", envvar="UNSKEW_DEVICE", help="Where the model runs."
    )
    return place(runtime(command))


as_json = click.option("--json", "as_json", is_flag=True, help="Print machine-readable results.")
split = click.option("--split", help="Use only this split of DATA.")
group_by = click.option(
    "--group-by", metavar="KIND|class", help="The kind of attribute that defines the groups, or the classes alone."
)
columns = click.option(
    "--column",
    "columns",
    multiple=True,
    callback=pairs,
    metavar="ROLE=NAME",
    help="The column of a table that holds a role, as in label=species. Repeatable.",
)
seed = click.option("--seed", type=int, default=0, help="Seed of every random choice.")
force = click.option("--force", is_flag=True, help="Replace what is at --out.")


def calling(function: Callable[..., Any]) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command whose options take their defaults from the public function that it calls."""

    def decorate(callback: Callable[..., None]) -> click.Command:
        command, parameters = click.command()(callback), inspect.signature(function).parameters
        for option in command.params:
            default = parameters[option.name].default if option.name in parameters else None
            if default not in (None, inspect.Parameter.empty):
                option.default = default
        return command

    return decorate


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, allow_nan=False))


def show(result: "Result", as_json: bool) -> None:
    """Print a result. One that left unreadable images out is a partial failure."""
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(result.to_text())
    if result.unreadable:
        click.get_current_context().exit(1)


def show_report(classifier: "Classifier", as_json: bool) -> None:
    """Print what was found while a classifier was made."""
    assert classifier.report is not None
    show(classifier.report, as_json)
