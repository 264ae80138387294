"""The `unskew` command. It only parses, calls the library and prints."""

import os
from pkgutil import resolve_name
from typing import Any

import click

from unskew.errors import ArgumentError, UnskewError, shortened
from unskew.support.notices import shown_on_stderr
from unskew.support.public import naming_extras
from unskew.version import __version__

# By name, so that the core imports no other package.
_HOMES = {
    **dict.fromkeys(("benchmark", "classify", "compare", "evaluate", "explain"), "unskew.cli.commands"),
    **dict.fromkeys(("audit", "draft", "fit", "label", "suggest", "train"), "unskew_training.cli"),
    **dict.fromkeys(("feedback", "log", "package", "score", "serve"), "unskew_service.cli"),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_HOMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{_HOMES[cmd_name]}:{cmd_name}") if cmd_name in _HOMES else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with shown_on_stderr():
                return self._invoke_naming_extras(ctx)
        except ArgumentError as error:
            raise click.BadParameter(error.cause, param_hint=self._as_typed(ctx, error.argument)) from error
        except UnskewError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:
            raise
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(shortened(message)) from error

    def _invoke_naming_extras(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError:
            # Which command was meant is known only by now.
            with naming_extras(f"`unskew {ctx.invoked_subcommand}`", _HOMES[ctx.invoked_subcommand or ""]):
                raise

    def _as_typed(self, ctx: click.Context, argument: str) -> str:
        command = self.get_command(ctx, ctx.invoked_subcommand or "") or self
        return next((each.get_error_hint(ctx) for each in command.params if each.name == argument), argument)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__)
def main() -> None:
    """Debiased zero-shot image classification."""
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
