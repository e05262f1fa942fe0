"""The command line. Each command calls the function of the same name in `keepaway`."""

import signal
import sys
import warnings
from typing import Annotated

import typer

import keepaway
from keepaway.cli.policy_commands import connect, evaluate, replay
from keepaway.cli.run_commands import compare, study, sync, train, ui
from keepaway.errors import ClusterError, InputError, OwnCodeError, ServerError

# These are printed as one line, without a traceback.
_EXPECTED_ERRORS = InputError, OwnCodeError, ClusterError, ServerError, FloatingPointError, OSError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"keepaway {keepaway.__version__}")
        raise typer.Exit


@app.callback()
def declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Multiagent learning on RoboCup Keepaway."""


for command in train, evaluate, replay, connect, study, compare, sync, ui:
    app.command()(command)


def main() -> None:
    """Run the command in `sys.argv`."""
    # SystemExit unwinds the stack, which terminates the child processes.
    for signal_number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # `nohup` sets SIG_IGN.
            signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app(prog_name="keepaway")
    except _EXPECTED_ERRORS as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        sys.exit(
            f"Error: out of memory{detail}; lower search.population, test.episodes or --workers,"
            " or use a machine with more memory"
        )
