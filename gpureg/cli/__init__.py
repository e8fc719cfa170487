"""The `gpureg` command. Each subcommand imports the engine only when it runs."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import typer

from gpureg import __version__
from gpureg.cli import apply, batch, info, register, stack, stitch, study
from gpureg.cli.common import BAD_INPUT
from gpureg.errors import GpuregError, LossWarning

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit status: 0 done; 2 bad input or usage; 3 done and written, but doubtful.",
)
for command in (
    register.register,
    apply.apply,
    stitch.stitch,
    stack.stack,
    batch.batch,
    study.study,
    info.info,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpureg {__version__}")
        raise typer.Exit


@app.callback()
def _gpureg(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Align and stitch images from any sensors, with nothing to tune."""


def run() -> None:
    """The `gpureg` program."""
    # Loading Numba makes objects by the hundred thousand, and none is garbage. Collecting them on
    # the way in and out would take a fifth of a short job's time.
    gc.set_threshold(400_000)
    atexit.register(gc.freeze)
    main()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line and exit. Bad input gives one line on standard error."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            app(arguments, prog_name="gpureg")
    except (GpuregError, MemoryError) as error:
        print(f"gpureg: error: {error or 'out of memory'}", file=sys.stderr)
        sys.exit(BAD_INPUT)


def _show_warning(usual: Any, message: Warning | str, *details: Any) -> None:
    if isinstance(message, LossWarning):
        print(f"Note: {message}.", file=sys.stderr)
    else:
        usual(message, *details)
