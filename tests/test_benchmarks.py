import sys

import pandas as pd
import pytest

from benchmarks import paper, trials
from tests.conftest import needs_data, needs_tensorflow


def test_trials_resume_and_can_be_narrowed(tmp_path):
    plan = [{"table": table, "seed": seed} for table in "ab" for seed in (0, 1)]
    trials.run(tmp_path / "results.csv", plan, lambda table, seed: {"run": 1}, ["seed=1"])
    results = trials.run(tmp_path / "results.csv", plan, lambda table, seed: {"run": 2})
    assert results.to_numpy().tolist() == [["a", 1, 1], ["b", 1, 1], ["a", 0, 2], ["b", 0, 2]]


@pytest.mark.release
@needs_data
@needs_tensorflow
def test_the_papers_experiments_run_and_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["paper", "--quick", "--out", str(tmp_path)])
    paper.main()
    first = pd.read_csv(tmp_path / "paper_tables.csv")
    assert len(first) == 4 and first.log_likelihood.between(-10, 2).all()
    assert len(list(tmp_path.glob("images/paper_figure*.png"))) == 3
    monkeypatch.setattr(paper, "fit_network", None)
    paper.main()
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "paper_tables.csv"), first)
