"""The `partsight` command. Each subcommand is imported only when it is called."""

import gc
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from partsight.cli.output import EXIT_INPUT_ERROR, append_flags, print_message
from partsight.errors import InputError, is_closed_pipe

_EXIT_INTERRUPTED, _EXIT_BROKEN_PIPE = 130, 141  # 128 plus SIGINT and SIGPIPE, as a shell reports them.
# Once it has freed a block of this size, glibc reuses the memory of smaller ones, and does not map and fault
# each anew. It ignores blocks from 32 MiB.
_HEAP_THRESHOLD_BYTES = 31 << 20
_COMMANDS = {
    "demo": ("demo:run_demo", "Run the whole job on sample parts."),
    "read": ("read:read_marks", "Read the Data Matrix marks in images, directories, videos or cameras."),
    "identify": ("identify:identify_objects", "Identify each object in a photo or scan."),
    "inspect": ("inspect:inspect_scans", "Identify, align, measure and evaluate a scan."),
    "add": ("add:add_parts", "Add CAD files or directories to the catalogue."),
    "teach": ("teach:teach_part", "Add a part that has no CAD, from a scan or photos of it."),
    "list": ("parts:list_parts", "List the catalogue's parts."),
    "show": ("parts:show_part", "Describe one part."),
    "features": ("plan:list_features", "List a part's features and tolerances, without a scan."),
    "limits": ("plan:write_starter_limits", "Write a starter limits file for a part."),
    "remove": ("parts:remove_parts", "Remove parts from the catalogue."),
    "revisions": ("parts:list_revisions", "List current and past revisions, removed parts included."),
    "restore": ("parts:restore_revisions", "Restore an earlier revision or a removed part."),
    "similar": ("parts:list_similar_parts", "List the parts nearest to a CAD file."),
    "register": ("register:register_marks", "Record the marks that were issued."),
    "geons": ("geons:describe_geons", "Describe a CAD file, a scan or a photo by its geons."),
    "families": ("families:app", "Learn families of marks, and classify new ones."),
    "history": ("history:list_history", "List past identifications and inspections."),
    "timeline": ("history:print_timeline", "List the results of one serial, and the decisions on them."),
    "decide": ("history:record_decision", "Pick a part, reject, add a serial, or withdraw a decision."),
    "reinspect": ("reinspect:reinspect_entries", "Inspect stored scans against the present revision."),
    "evidence": ("evidence:app", "Show, move, verify or prune the stored files."),
    "report": ("report:write_report", "Write stored results as a first-article report or an exchange file."),
    "stats": ("quality:show_statistics", "Give a part's capability, control charts and failures."),
    "gauge-study": ("quality:run_gauge_study", "Run a gauge R&R or type 1 study."),
    "sheet": ("sheet:write_scale_sheet", "Write a sheet to print, which gives photos their scale."),
    "serve": ("serve:serve_station", "Start the station's page and HTTP API."),
    "line": ("line:run_line", "Give one result for each trigger or passing item, and serve a PLC."),
    "compile": ("compile:compile_ahead", "Compile the kernels now, for an image or an installer."),
    "watch": ("watch:watch_directory", "Process each new file in a directory."),
}

app = App(
    name="partsight",
    help="Which part is this, and is it good?",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    exit_on_error=False,
    print_error=False,
)
for index, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"partsight.cli.{target}", name=name, help=summary, sort_key=index)


def run() -> int:
    """Run `main` with the process-wide settings of the console script, and return its exit status."""
    # The shared pool uses every core; OpenBLAS threads would only busy-wait on our small matrices.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    bytes(_HEAP_THRESHOLD_BYTES)  # Allocated and freed, without being touched.
    status = main()
    gc.freeze()  # Skips the garbage collection of every imported object at interpreter exit.
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, by default `sys.argv`, and return its exit status."""
    # Pillow warns of large images and damaged tags; the image loader has its own limit and errors.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    logger, handler = logging.getLogger("partsight"), _StderrHandler()
    logger.addHandler(handler)
    logger.setLevel(os.environ.get("PARTSIGHT_LOG", "INFO").upper())
    try:
        if arguments is None:
            _import_command()
        return int(app(arguments) or 0)
    except (InputError, CycloptsError) as error:
        print_message(append_flags(str(error)))
        return EXIT_INPUT_ERROR
    except KeyboardInterrupt:
        return _EXIT_INTERRUPTED
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        return _EXIT_BROKEN_PIPE
    finally:
        logger.removeHandler(handler)


def _import_command() -> None:
    """Import the subcommand in `sys.argv` with garbage collection off: imports allocate, but free little."""
    gc.disable()
    app.parse_commands(sys.argv[1:])
    gc.freeze()
    gc.enable()


class _StderrHandler(logging.Handler):
    """Prints log records through `print_message`, which escapes control characters."""

    def emit(self, record: logging.LogRecord) -> None:
        lines = self.format(record).split("\n") if record.exc_info else [append_flags(record.getMessage())]
        for line in lines:
            print_message(line)
