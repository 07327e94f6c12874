import http.server
import io
import os
import threading
import zipfile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from ddn_keras.datasets import TOYS, UCI_TABLES, Banana, load_uci
from tests.conftest import needs_data

DATA = Path(os.environ.get("DDN_KERAS_DATA", "."))


@pytest.mark.parametrize("name", ["m2u", "mng"])
def test_toy_samples_follow_their_density(name):
    x, y = TOYS[name].sample(1000, 0)
    grid = np.linspace(-10, 15, 5000)
    cdf = cumulative_trapezoid(TOYS[name].pdf_grid(x, grid), grid, initial=0)
    np.testing.assert_allclose(cdf[:, -1], 1, atol=3e-3)
    assert (
        stats.kstest([np.interp(value, grid, row) for value, row in zip(y, cdf, strict=True)], "uniform").pvalue > 0.01
    )


def test_the_two_target_toy_has_its_known_entropy():
    x, y = Banana().sample(20_000, 0)
    assert -np.log(Banana().pdf(x, y)).mean() == pytest.approx(
        stats.norm.entropy() + stats.norm.entropy(scale=0.5), abs=0.03
    )


def published(name):
    """The file as UCI lays it out: a public copy where there is one, else rebuilt from the clean table."""
    source = UCI_TABLES[name]
    copy, clean = DATA / "raw" / Path(source.member or source.path).name, pd.read_csv(DATA / f"{name}.csv")
    columns, buffer = list(clean.columns), io.BytesIO()
    if copy.exists():
        buffer.write(copy.read_bytes())
    elif name == "power":
        clean.to_excel(buffer, index=False)
    else:
        order = {
            "protein": columns[-1:] + columns[:-1],
            "parkinsons": columns[:4] + columns[-2:] + columns[4:-2],
            "skillcraft": ["index", *columns[:10], *columns[-4:], *columns[10:-4]],
        }
        clean.reset_index()[order[name]].to_csv(buffer, index=False, na_rep="?")
    if source.member:
        content, buffer = buffer.getvalue(), io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(source.member, content)
    return buffer.getvalue()


@pytest.fixture
def server(monkeypatch):
    files = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = files.pop(unquote(self.path[1:]), None)  # each can be fetched once
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{listener.server_port}/", files
        listener.shutdown()


@needs_data
@pytest.mark.parametrize("name", UCI_TABLES)
def test_a_table_is_downloaded_once_and_equals_the_clean_one(name, server, tmp_path, monkeypatch):
    clean, (url, files) = load_uci(name), server
    files[UCI_TABLES[name].path] = published(name)
    monkeypatch.delenv("DDN_KERAS_DATA")
    for _ in range(2):
        table = load_uci(name, tmp_path, url)
        pd.testing.assert_frame_equal(table.x, clean.x, check_dtype=False)
        np.testing.assert_allclose(table.y, clean.y)


def test_a_failed_download_says_which_file_to_put_where(server, tmp_path, monkeypatch):
    monkeypatch.delenv("DDN_KERAS_DATA", raising=False)
    with pytest.raises(OSError, match=f"save it as {tmp_path / 'Concrete_Data.xls'}"):
        load_uci("concrete", tmp_path, server[0])
    server[1][UCI_TABLES["fish"].path] = b"1;2;3;4;5;6;7\n"
    with pytest.raises(ValueError, match="1 rows, not 908.*Delete it"):
        load_uci("fish", tmp_path, server[0])


def test_a_missing_or_unknown_table_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DDN_KERAS_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="has no yacht.csv"):
        load_uci("yacht")
    with pytest.raises(ValueError, match="yacht, boston"):
        load_uci("titanic")
