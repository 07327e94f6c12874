import sys

import pandas as pd

from benchmarks import paper
from tests.conftest import needs_data, needs_tensorflow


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
