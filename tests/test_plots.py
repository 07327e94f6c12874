"""Plots show the right numbers, with nothing drawn over them."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from ddn_keras import plots
from tests.conftest import plain_group, plain_table

pytestmark = plain_group
X, Y = plain_table(600, 1)


def draw(plot, *arguments, **options):
    figure = Figure(layout="constrained")
    ax = plot(*arguments, **options, ax=figure.subplots())
    figure.draw_without_rendering()
    assert ax.get_legend() is None or not ax.get_legend().get_window_extent().overlaps(ax.get_window_extent())
    return ax


def test_a_fan_pools_rows_that_differ_in_other_features(plain):
    dist = plain.predict_distribution(X)
    medians = draw(plots.fan, dist, X[:, 1]).lines[0].get_ydata()
    assert len(medians) == 20 and medians.std() < 0.4  # the rows' own medians have a spread of 1
    line = np.linspace([-2, 0, 0], [2, 0, 0], 100)
    smooth = plain.predict_distribution(line)
    np.testing.assert_allclose(
        draw(plots.fan, smooth, line[:, 0]).lines[0].get_ydata(), smooth.quantile(0.5), atol=1e-5
    )
    assert draw(plots.heat_map, dist, X[:, 1]).collections[0].get_array().shape == (128, 20)
    days = pd.Series(pd.date_range("2024-01-01", periods=600), name="day")
    assert draw(plots.over_time, dist, days, Y).get_xlabel() == "day"


@pytest.mark.parametrize("others", ["averaged", "held"])
def test_dependence_follows_the_truth(plain, others):
    at, medians = draw(plots.dependence, plain, X, 0, others).lines[0].get_data()
    np.testing.assert_allclose(medians, at, atol=0.4)


def test_an_explanation_steps_from_the_base_to_the_answer():
    ax = draw(plots.explanation, pd.Series({"base": 10.0, "a": 1.0, "b": -4.0, "c": 0.5}), top=2)
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(10, -4), (6, 1), (7, 0.5)]
    assert [text.get_text() for text in ax.get_yticklabels()] == ["b", "a", "1 more"]


def test_training_curves_have_plain_names(plain):
    assert [line.get_label() for line in draw(plots.history, plain).lines] == ["flexible", "fixed bins"]
    draw(plots.densities, plain.predict_distribution(X[:3]), Y[:3])
