"""The entry point of `python -m partsight`."""

import sys

from partsight.cli.main import run

sys.exit(run())
