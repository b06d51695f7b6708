"""How each feature is called in Python, as a command and over HTTP."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

import partsight

COMPONENT_COUNT, ITERATION_COUNT = MIXTURE = 8, 10


class Interfaces(NamedTuple):
    """A feature's calls. In the texts, `{name}` stands for `file`, `output` or one of the job's options."""

    python: Callable  # Of a function that returns the catalogue, and of the job.
    command: str | None
    route: str | None  # With a query, a GET; otherwise a POST of the file and the options.
    is_idempotent: bool = False  # A repeat would change nothing, so each run gets a new catalogue or name.


@cache
def _load_deviation_inputs(model_file, points_file):
    return partsight.Surface.load(model_file), np.load(points_file)


def _compute_deviations(_, job):
    surface, points = _load_deviation_inputs(job.model, job.file)
    return partsight.Surface(surface.vertices, surface.faces).deviations(points)


def _fit_mixture(_, job):
    mixture = partsight.BernoulliMixture(COMPONENT_COUNT, max_iter=ITERATION_COUNT, tol=0, random_state=0)
    return mixture.fit(np.load(job.file + ".npy", mmap_mode="r"))


INTERFACES = {
    "read": Interfaces(lambda _, job: partsight.read(job.file), "read {file}", "read"),
    "grade": Interfaces(
        lambda _, job: partsight.read(job.file, **job.options),
        "read {file} --grade {grade} --symbologies {symbologies}",
        "read",
    ),
    "identify": Interfaces(
        lambda catalogue, job: catalogue().identify(job.file), "identify {file}", "identify"
    ),
    "recall": Interfaces(
        lambda catalogue, job: catalogue().recall(job.file), "geons {file} --recall", "recall"
    ),
    "inspect": Interfaces(
        lambda catalogue, job: catalogue().inspect(job.file, **job.options),
        "inspect {file} --part {part}",
        "inspect",
    ),
    "merge": Interfaces(
        lambda catalogue, job: catalogue().inspect([job.file, job.file], **job.options),
        "inspect {file} {file} --merge --part {part}",
        "inspect",
    ),
    "each": Interfaces(
        lambda catalogue, job: catalogue().inspect_each(job.file), "inspect {file} --each", "inspect"
    ),
    "features": Interfaces(lambda _, job: partsight.plan_inspection(job.file), "features {file}", None),
    "geons": Interfaces(lambda _, job: partsight.decompose(job.file), "geons {file}", None),
    "add": Interfaces(lambda catalogue, job: catalogue().add(job.file), "add {file}", "parts", True),
    "teach": Interfaces(
        lambda catalogue, job: catalogue().teach("sample", job.file), "teach sample {file}", "teach", True
    ),
    "register": Interfaces(
        lambda catalogue, job: catalogue().register(job.file), "register {file}", "register", True
    ),
    "report": Interfaces(
        lambda catalogue, job: catalogue().write_report(job.options["entry"], job.output + ".pdf"),
        "report {entry} --output {output}.pdf",
        "report?entry={entry}",
    ),
    "stats": Interfaces(
        lambda catalogue, job: catalogue().compute_statistics(**job.options),
        "stats {part} --last {last}",
        "stats?part={part}&last={last}",
    ),
    "history": Interfaces(
        lambda catalogue, job: catalogue().history.entries(**job.options),
        "history {search} --limit {limit}",
        "history?search={search}&limit={limit}",
    ),
    "gauge-study": Interfaces(
        lambda _, job: partsight.study_gauge(job.file), "gauge-study {file}", "gauge-study"
    ),
    "deviations": Interfaces(_compute_deviations, None, None),
    "mixture": Interfaces(
        _fit_mixture, f"families fit {{file}} --count {COMPONENT_COUNT} --families {{output}}.json", None
    ),
}
