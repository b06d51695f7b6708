"""`partsight compile`."""

from partsight.cli.output import EXIT_SUCCESS, print_message
from partsight.demo.precompilation import compile_kernels


def compile_ahead() -> int:
    """Compile the kernels for this machine now, so that no later job waits for it."""
    compile_kernels()
    print_message("The kernels are compiled.")
    return EXIT_SUCCESS
