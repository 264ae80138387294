"""The `unskew` command. It finds its subcommands through entry points, so the core imports no other package."""

import os
from importlib.metadata import entry_points
from typing import Any

import click

from unskew import __version__
from unskew.errors import UnskewError

_EXTRA_OF_PACKAGE = {"unskew": "train", "unskew_training": "train", "unskew_service": "serve"}
_EXTRA_OF_MODULE = {"onnxruntime": "cpu", "ray": "ray", "psycopg": "postgres", "s3fs": "s3"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group="unskew.commands").names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return next((entry.load() for entry in entry_points(group="unskew.commands", name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnskewError as error:
            raise click.ClickException(str(error)) from error
        except ModuleNotFoundError as error:
            raise click.ClickException(_missing_extra(ctx.invoked_subcommand or "", error.name or "")) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(message) from error


def _missing_extra(command: str, module: str) -> str:
    (entry,) = entry_points(group="unskew.commands", name=command)
    extra = _EXTRA_OF_MODULE.get(module.partition(".")[0]) or _EXTRA_OF_PACKAGE[entry.module.partition(".")[0]]
    other = " (or [gpu])" if extra == "cpu" else ""
    return f'`unskew {command}` needs {module}: install the [{extra}] extra{other}, as in pip install ".[{extra}]"'


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Debiased zero-shot image classification."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
