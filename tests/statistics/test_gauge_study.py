"""Gauge studies against known variance components, and their tables as users save them."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import partsight
from partsight.files.tables.gauge_csv import GaugeReading
from partsight.statistics.gauge_study import run_crossed_study


def make_readings(values):
    return [
        GaugeReading(str(p + 1), "ABCDEFGHIJKL"[o], str(t + 1), float(values[p, o, t]))
        for p, o, t in np.ndindex(values.shape)
    ]


def simulate_values(shape, interaction=0.0, seed=0):
    """Return values whose part, operator and repeatability standard deviations are 1, 0.3 and 0.2."""
    rng, (parts, operators, _) = np.random.default_rng(seed), shape
    operator_effects = 0.3 * stats.zscore(rng.normal(size=operators), ddof=1)[:, None]
    part_effects = stats.zscore(rng.normal(size=parts), ddof=1)[:, None, None]
    return (
        part_effects
        + operator_effects
        + rng.normal(0, interaction, (parts, operators, 1))
        + rng.normal(0, 0.2, shape)
    )


def write_table(path, readings, separator=",", header="part,operator,trial,value"):
    rows = [separator.join(map(str, reading)) for reading in readings]
    text = "\n".join([header.replace(",", separator), *rows])
    path.write_text(text.replace(".", ",") if separator == ";" else text, encoding="utf-8")
    return path


@pytest.mark.parametrize("interaction", [0.0, 0.4])
def test_anova_recovers_variance_components(interaction):
    study = run_crossed_study(make_readings(simulate_values((200, 4, 3), interaction)))
    assert study.repeatability == pytest.approx(0.2, rel=0.05)
    assert study.reproducibility == pytest.approx(np.hypot(0.3, interaction), rel=0.07)
    assert study.part_variation == pytest.approx(1.0, rel=0.03)
    assert study.interaction == pytest.approx(interaction, abs=0.05)


def test_anova_pools_an_absent_interaction():
    values = np.array([0.0, 4, 8])[:, None, None] + np.array([0.0, 2])[:, None] + np.array([-1.0, 1])
    study = run_crossed_study(make_readings(values), tolerance=60)
    assert [row.sum_of_squares for row in study.anova] == pytest.approx([128, 12, 0, 12])
    assert study.repeatability**2 == pytest.approx(12 / 8)
    assert study.reproducibility**2 == pytest.approx((12 - 1.5) / 6)
    assert study.part_variation**2 == pytest.approx((64 - 1.5) / 4)
    assert (study.distinct_categories, study.acceptance) == (3, "marginal")
    assert study.grr_tolerance_percent == pytest.approx(10 * 3.25**0.5)


@pytest.mark.parametrize(
    ("shape", "k1", "k2", "k3"), [((10, 3, 3), 0.5908, 0.5231, 0.3146), ((5, 2, 2), 0.8862, 0.7071, 0.4030)]
)
def test_average_and_range_uses_the_published_constants(shape, k1, k2, k3):
    parts, operators, trials = (
        np.linspace(0, span, count) for span, count in zip((4, 2, 1), shape, strict=True)
    )
    study = run_crossed_study(
        make_readings(parts[:, None, None] + operators[:, None] + trials), "average-range"
    )
    assert study.repeatability == pytest.approx(k1)
    assert study.reproducibility == pytest.approx(((2 * k2) ** 2 - k1**2 / (shape[0] * shape[2])) ** 0.5)
    assert study.part_variation == pytest.approx(4 * k3)


@pytest.mark.parametrize("method", ["anova", "average-range"])
def test_single_operator_has_no_reproducibility(method):
    study = run_crossed_study(make_readings(simulate_values((10, 2, 5))[:, :1]), method)
    assert study.reproducibility == 0
    assert study.repeatability == pytest.approx(0.2, rel=0.3)


def test_unbalanced_study_names_its_missing_and_repeated_cells(tmp_path):
    readings = make_readings(simulate_values((3, 2, 2)))
    incomplete = [*readings[:3], readings[3]._replace(value=""), *readings[4:-1]]
    with pytest.raises(
        partsight.InputError, match="part 1, operator B, trial 2; part 3, operator B, trial 2;"
    ):
        partsight.study_gauge(write_table(tmp_path / "study.csv", incomplete))
    with pytest.raises(partsight.InputError, match="more than one value for part 1, operator A, trial 1"):
        run_crossed_study([*readings, readings[0]])


def test_saved_variants_of_a_table_give_the_same_study(tmp_path):
    readings = make_readings(simulate_values((4, 2, 2)))
    retyped = [
        each._replace(operator=f"{each.operator.lower()} ") if each.part == "3" else each for each in readings
    ]
    variant = write_table(
        tmp_path / "variant.csv", retyped, ";", "\ufeffBore study\n\nPart,Operator,Trial,VALUE"
    )
    assert partsight.study_gauge(variant).as_dict() == run_crossed_study(readings).as_dict()


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (["1", "2", "x", "4"], {}, "line 4: value 'x' is not a number"),
        (["1", "1", "2", "2"], {}, "No trial differs"),
        (["1", "2", "3", "4"], {"tolerance": -1}, "tolerance=-1"),
        (["1", "2", "3", "4"], {"reference": 1}, "only to a type 1"),
        (["1", "2", "3", "4"], {"method": "type-1"}, "needs tolerance"),
    ],
)
def test_unusable_study_raises_a_clear_error(tmp_path, values, options, message):
    readings = [(*cell, value) for cell, value in zip(product("12", "A", "12"), values, strict=True)]
    with pytest.raises(partsight.InputError, match=message):
        partsight.study_gauge(write_table(tmp_path / "study.csv", readings), **options)


def test_type_1_study_gives_cg_cgk_and_bias(tmp_path):
    values = np.random.default_rng(1).normal(10.004, 0.002, 30)
    table = write_table(tmp_path / "master.csv", values[:, None], header="value")
    study = partsight.study_gauge(table, method="type-1", tolerance=0.2, reference=10.0)
    assert study.cg == pytest.approx(0.04 / (6 * values.std(ddof=1)))
    assert study.cgk == pytest.approx((0.02 - abs(values.mean() - 10)) / (3 * values.std(ddof=1)))
    assert study.bias_p_value == pytest.approx(stats.ttest_1samp(values, 10).pvalue)
    assert study.acceptance == "acceptable"
