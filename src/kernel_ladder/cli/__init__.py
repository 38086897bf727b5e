"""The kernel-ladder command. Each module here that has a `command` function is a subcommand."""

import os
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from kernel_ladder import __version__
from kernel_ladder.errors import LadderError
from kernel_ladder.paths import bytecode_variables, lasting_imports


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Is this kernel right, and how fast is it really?",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    # Only the command that was asked for is imported, which keeps start-up short.
    asked = [name for name in names if [name] == sys.argv[1:2]]
    for name in [] if sys.argv[1:] == ["--version"] else asked or names:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "command"):
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    app.callback()(_common)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"kernel-ladder {__version__}")
        raise typer.Exit


def _common(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


def main() -> None:
    os.environ.pop("MPLBACKEND", None)  # A notebook's names a package that this Python may lack.
    if variables := bytecode_variables():
        os.environ.update(variables)
        sys.pycache_prefix, sys.dont_write_bytecode = variables["PYTHONPYCACHEPREFIX"], False
    with lasting_imports():
        app = make_app()
    try:
        app(prog_name="kernel-ladder")
    except (LadderError, OSError) as error:
        print(f"kernel-ladder: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
