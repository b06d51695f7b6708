"""PNG charts of capability, failures and gauge studies."""

import io
import threading
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from partsight.reports.quality.first_article import FAIL_COLOUR, NEUTRAL_COLOUR, UNDECIDED_COLOUR
from partsight.statistics.distributions import Floats
from partsight.statistics.gauge_study import CrossedStudy, Type1Study
from partsight.statistics.part_statistics import CharacteristicStatistics, ParetoRow

_SIZE_INCHES = 12, 3.6
_DOTS_PER_INCH = 130
_DATA_COLOUR = "#1f5fa8"
_MAX_PARETO_BARS = 12
_MAX_MARKED_POINTS = 200  # A longer series is drawn as a line only.
_render_lock = threading.Lock()  # Matplotlib shares its fonts between figures.


def draw_capability_chart(statistics: CharacteristicStatistics) -> bytes:
    """Return the individuals chart, the moving-range chart and the histogram of one characteristic."""
    capability, chart = statistics.capability, statistics.chart
    figure = Figure(_SIZE_INCHES, layout="constrained")
    panels = figure.subplot_mosaic("IH;RH", width_ratios=(2.2, 1), height_ratios=(2, 1))
    individuals, ranges, histogram = panels["I"], panels["R"], panels["H"]
    unit = (
        statistics.basis
        if statistics.basis == "fraction of zone"
        else f"{statistics.basis} ({statistics.unit})"
    )
    positions = statistics.part_indices + 1
    ranges.sharex(individuals)
    ranges.xaxis.set_major_locator(MaxNLocator(integer=True))
    _plot_series(individuals, positions, capability.values)
    individuals.set(ylabel=unit)
    individuals.tick_params(labelbottom=False)
    ranges.set(xlabel="part, in order of first inspection", ylabel="moving range")
    if chart:
        _plot_series(ranges, positions[1:], chart.moving_ranges)
        _draw_levels(individuals, [chart.centre], "centre", NEUTRAL_COLOUR, "-")
        _draw_levels(
            individuals, [chart.lower_limit, chart.upper_limit], "control limits", UNDECIDED_COLOUR, "--"
        )
        _draw_levels(ranges, [chart.mean_range], "", NEUTRAL_COLOUR, "-")
        _draw_levels(ranges, [chart.range_limit], "", UNDECIDED_COLOUR, "--")
        individuals.plot([], [], "D", color=UNDECIDED_COLOUR, markersize=4, label="run rule met")
        for signal in chart.signals:
            is_range = signal.rule == "range"
            levels = (
                chart.moving_ranges[signal.indices - 1] if is_range else capability.values[signal.indices]
            )
            axes = ranges if is_range else individuals
            axes.plot(positions[signal.indices], levels, "D", color=UNDECIDED_COLOUR, markersize=4)
    limits = [limit for limit in (capability.lower, capability.upper) if limit is not None]
    low, high = individuals.get_ylim()
    # A distant tolerance would flatten the chart. The histogram always shows it.
    near_limits = [limit for limit in limits if abs(limit - (low + high) / 2) < 2 * (high - low)]
    _draw_levels(individuals, near_limits, "tolerance", FAIL_COLOUR, "-")
    _add_legend(individuals)
    if bins := statistics.histogram:
        histogram.stairs(bins.counts, bins.edges, fill=True, color=_DATA_COLOUR, alpha=0.55)
        if distribution := capability.distribution:
            grid = distribution.compute_quantiles(np.linspace(-3.5, 3.5, 200))
            expected = (
                np.exp(distribution.compute_log_density(grid)) * statistics.count * np.diff(bins.edges)[0]
            )
            histogram.plot(grid, expected, color="black", linewidth=1, label=f"{distribution.family} fit")
            histogram.set_ylim(0, 1.4 * bins.counts.max())
            _add_legend(histogram)
    for limit in limits:
        histogram.axvline(limit, color=FAIL_COLOUR, linewidth=1)
    histogram.set(xlabel=unit, ylabel="parts")
    histogram.locator_params(nbins=5)
    histogram.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    histogram.ticklabel_format(useOffset=False)
    return _encode_figure(figure)


def draw_pareto_chart(rows: Sequence[ParetoRow]) -> bytes:
    """Return the failure counts of `rows`, with their cumulative percentage."""
    shown, rest = rows[:_MAX_PARETO_BARS], rows[_MAX_PARETO_BARS:]
    labels = [
        row.title.replace(f" {row.name.replace('_', ' ')}", f"\n{row.name.replace('_', ' ')}")
        for row in shown
    ]
    counts = [row.failure_count for row in shown]
    if rest:
        labels.append(f"{len(rest)} others")
        counts.append(sum(row.failure_count for row in rest))
    figure = Figure(_SIZE_INCHES, layout="constrained")
    axes, total = figure.subplots(), max(sum(counts), 1)
    axes.bar_label(
        axes.bar(range(len(counts)), counts, 0.6, color=_DATA_COLOUR, alpha=0.55), label_type="center"
    )
    axes.set_xticks(range(len(counts)), labels, size=8, parse_math=False)
    axes.set(ylabel="failures", ylim=(0, 1.12 * total), xlim=(-0.6, max(len(counts), 6) - 0.4))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    cumulative = axes.twinx()
    cumulative.plot(np.cumsum(counts) / total, "o-", color=UNDECIDED_COLOUR, markersize=4)
    cumulative.set(ylabel="cumulative", ylim=(0, 1.12))
    cumulative.yaxis.set_major_formatter(PercentFormatter(1))
    return _encode_figure(figure)


def draw_gauge_chart(study: CrossedStudy | Type1Study) -> bytes:
    """Return a type 1 study's run chart, or a crossed study's components, part means and ranges."""
    figure = Figure(_SIZE_INCHES, layout="constrained")
    if isinstance(study, Type1Study):
        axes, centre = figure.subplots(), study.mean if study.reference is None else study.reference
        _plot_series(axes, np.arange(1, study.count + 1), study.values)
        _draw_levels(axes, [centre], "mean" if study.reference is None else "reference", NEUTRAL_COLOUR, "-")
        band = [centre - study.tolerance / 10, centre + study.tolerance / 10]
        _draw_levels(axes, band, "± 10% of the tolerance", FAIL_COLOUR, "--")
        axes.set(xlabel="measurement", ylabel="value")
        _add_legend(axes)
        return _encode_figure(figure)
    components, means, ranges = figure.subplots(1, 3)
    deviations = np.array([study.grr, study.repeatability, study.reproducibility, study.part_variation])
    labels = "gauge\nR&R", "repeat-\nability", "reproduc-\nibility", "part"
    bars = components.bar(labels, 100 * deviations / study.total_variation, color=_DATA_COLOUR)
    components.bar_label(bars, fmt="%.1f")
    components.set(ylabel="% of total variation", ylim=(0, 110))
    positions = np.arange(1, len(study.parts) + 1)
    # Parts and operators go by number, since their names may be in a script that the chart's font lacks.
    for number, values in enumerate(study.values.transpose(1, 0, 2), 1):
        means.plot(
            positions, values.mean(axis=1), "o-", markersize=3, linewidth=1, label=f"operator {number}"
        )
        ranges.plot(positions, np.ptp(values, axis=1), "o-", markersize=3, linewidth=1)
    for axes, label in ((means, "mean of the trials"), (ranges, "range of the trials")):
        axes.set(xlabel="part", ylabel=label)
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _add_legend(means)
    return _encode_figure(figure)


def _plot_series(axes: Axes, positions: Sequence[int] | np.ndarray, values: Floats) -> None:
    is_short = len(values) <= _MAX_MARKED_POINTS
    axes.plot(
        positions,
        values,
        "o-" if is_short else "-",
        color=_DATA_COLOUR,
        markersize=3,
        linewidth=1 if is_short else 0.3,
    )
    axes.ticklabel_format(axis="y", useOffset=False)


def _draw_levels(axes: Axes, levels: Sequence[float], label: str, colour: str, style: str) -> None:
    for index, level in enumerate(levels):
        axes.axhline(level, color=colour, linestyle=style, linewidth=1, label="" if index else label)


def _add_legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=8, borderaxespad=0
        )


def _encode_figure(figure: Figure) -> bytes:
    with _render_lock:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    return buffer.getvalue()
