"""The kernel-ladder command. Each module here that has a `command` function is a subcommand."""

import pkgutil
import sys
from importlib import import_module

import typer

from kernel_ladder.errors import LadderError


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Is this kernel right, and how fast is it really?",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    # Only the command that was asked for is imported, which keeps start-up short.
    for name in [name for name in names if [name] == sys.argv[1:2]] or names:
        module = import_module(f"{__name__}.{name}")
        if hasattr(module, "command"):
            app.command(name, context_settings=getattr(module, "CONTEXT_SETTINGS", None))(module.command)
    app.callback()(lambda: None)
    return app


def main() -> None:
    try:
        make_app()(prog_name="kernel-ladder")
    except (LadderError, OSError) as error:
        print(f"kernel-ladder: {error}", file=sys.stderr)
        sys.exit(getattr(error, "exit_status", 1))
