"""What every model's distributions must satisfy, checked against quadrature and SciPy."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid, trapezoid

from ddn_keras import build_ddn, load
from ddn_keras.baselines import build_jbcenn, build_mdn, build_nfn
from ddn_keras.datasets import MNG, Banana
from tests.conftest import ON_TENSORFLOW, needs_tensorflow

ROWS = 7


def continuous(rng, n):
    x, y = MNG().sample(n, rng)
    return x, 100 + 20 * y


def pair(rng, n):
    x, y = Banana().sample(n, rng)
    return x, [100, -3] + [20, 0.1] * y


def skewed(rng, n):
    x = rng.uniform(-1, 1, (n, 1))
    return x, rng.lognormal(x[:, 0], 0.7)


def counts(rng, n):
    x = rng.uniform(-1, 1, (n, 1))
    return x, rng.poisson(np.exp(1 + x[:, 0])).astype(float)


def lumpy(rng, n):
    """Mass at the lower bound and at an inner value, and a cut at the upper bound."""
    x = rng.uniform(-1, 1, (n, 1))
    return x, np.where(rng.random(n) < 0.2, 0.7, np.maximum(rng.uniform(-1 + x[:, 0] / 2, 2), 0))


# name: data, builder, options
CASES = {
    "paper": (continuous, build_ddn, {"preset": "paper", "num_bins": 256, "filters": (8, 4)}),
    "paper-pair": (pair, build_ddn, {"preset": "paper", "filters": (4, 4)}),
    "ensemble": (skewed, build_ddn, {"members": 3, "moving_grid": [True, True, False], "holdout": 0}),
    "chain": (pair, build_ddn, {"members": 2, "hidden_units": 16, "num_bins": 32, "filters": (), "holdout": 0}),
    "counts": (counts, build_ddn, {"resolution": 1, "bounds": (0, None), "members": 2, "holdout": 0}),
    "lumpy": (lumpy, build_ddn, {"point_masses": [0, 0.7], "bounds": (0, 2), "members": 1, "holdout": 0}),
    "jbcenn": (continuous, build_jbcenn, {}),
    "mdn": (continuous, build_mdn, {}),
    "mdn-pair": (pair, build_mdn, {}),
    "nfn": (continuous, build_nfn, {}),
    "nfn-pair": (pair, build_nfn, {}),
}
if not ON_TENSORFLOW:
    CASES = {name: case for name, case in CASES.items() if not name.startswith(("mdn", "nfn"))}
EXPORTED = {"saved_model": ("chain", "mdn-pair", "nfn"), "onnx": ("paper", "counts")}  # others are, at release


def marks(name):
    """JAX compiles every query, so each change checks it on the two presets only. The slowest baseline waits too."""
    is_quick = name != "nfn-pair" if ON_TENSORFLOW else name in ("paper", "lumpy")
    return [pytest.mark.xdist_group(name), *([] if is_quick else [pytest.mark.release])]


@pytest.fixture(scope="module", params=[pytest.param(name, marks=marks(name)) for name in CASES])
def case(request):
    data, build, options = CASES[request.param]
    x, y = data(np.random.default_rng(0), 512)
    # JAX without it compiles every operation alone. On TensorFlow, other tests run both presets with it.
    model = build(1, y.ndim, seed=0, jit_compile=not ON_TENSORFLOW, **options)
    history = model.fit(x, y, batch_size=128, epochs=8, verbose=0).history
    if request.param == "chain":  # members that differ in weight and in width
        model.head.member_logits.assign([0.0, 1.0])
        model.head.log_widening.assign([[0.5, 0.5], [0.0, 0.0]])
    model.jit_compile = not request.param.startswith(("mdn", "nfn"))  # for the large queries
    dist = model.predict_distribution(x[:ROWS])
    one, values = dist.marginal(-1), y.reshape(len(y), -1)[:, -1]
    # A grid fine enough for quadrature, on which counts and point masses fall just left of a node.
    low, high = one.quantile([1e-7, 1 - 1e-7]).T
    grid = np.linspace(low.min() - 1e-3, high.max() + 1e-3, (3 if request.param == "chain" else 30) * 1024)
    atoms = {"counts": np.arange(high.max() + 1), "lumpy": np.array([0, 0.7])}.get(request.param, np.array([]))
    return SimpleNamespace(
        name=request.param, model=model, history=history, x=x, y=y, dist=dist, one=one, grid=grid, atoms=atoms,
        observed=values[:ROWS], spread=values.std(), cdf=one.cdf_grid(grid),
    )  # fmt: skip


def test_training_lowers_the_loss(case):
    assert case.history["loss"][-1] < case.history["loss"][0]


def test_logged_nll_is_in_the_targets_units(case):
    if ON_TENSORFLOW:
        x, y, _ = case.model.reader().batch(case.x[:ROWS], case.y[:ROWS])
        case.model.reset_metrics()
        case.model.compute_loss(x, y, case.model(x), training=False)  # as `evaluate` does, but with nothing to trace
    else:
        case.model.evaluate(case.x[:ROWS], case.y[:ROWS], verbose=0)
    assert float(case.model.nll_metric.result()) == pytest.approx(-case.dist.log_prob(case.y[:ROWS]).mean(), abs=1e-3)


def test_mass_is_one_and_the_density_is_the_cdfs_slope(case):
    density = 0 * case.cdf if case.name == "counts" else case.one.pdf_grid(case.grid)
    integral = cumulative_trapezoid(density, case.grid, initial=0)
    for atom in case.atoms:
        integral += case.one.pmf(atom)[:, None] * (case.grid >= atom)
    np.testing.assert_allclose(integral[:, -1], 1, atol=3e-3)
    near_atom = np.isin(np.round(case.grid, 3), case.atoms)
    np.testing.assert_allclose(integral[:, ~near_atom], case.cdf[:, ~near_atom], atol=3e-3)


def test_quantiles_invert_the_cdf_and_never_cross(case):
    levels = np.array([1e-4, *np.linspace(0.01, 0.99, 14), 1 - 1e-4])
    quantiles = case.one.quantile(levels)
    assert np.all(np.diff(quantiles) >= 0)
    for level, quantile in zip(levels, quantiles.T, strict=True):
        reached = case.one.cdf(quantile)
        assert np.all(reached > level - 5e-5) and np.all(reached - case.one.pmf(quantile) < level + 5e-5)
    np.testing.assert_allclose(case.one.cdf(case.observed) + case.one.sf(case.observed), 1, atol=1e-5)


def test_samples_pass_a_ks_test(case):
    samples = case.dist[:2].sample(1024, seed=0).reshape(2, 1024, -1)[..., -1]
    rng = np.random.default_rng(0)
    for row in (0, 1):
        values = samples[row]
        cdf = case.one[row].cdf_grid(values)[0]
        jumps = sum(case.one.pmf(atom)[row] * (values == atom) for atom in case.atoms)
        assert stats.kstest(cdf - jumps * rng.random(1024), "uniform").pvalue > 1e-3


def test_crps_and_moments_match_quadrature(case):
    step = case.grid >= case.observed[:, None]
    crps = trapezoid((case.cdf - step) ** 2, case.grid)
    np.testing.assert_allclose(case.one.crps(case.observed), crps, atol=3e-3 * case.spread)
    mass, middles = np.diff(case.cdf), (case.grid[1:] + case.grid[:-1]) / 2
    mean = mass @ middles / mass.sum(axis=1)
    np.testing.assert_allclose(case.one.mean(), mean, atol=3e-3 * case.spread)
    std = np.sqrt(np.sum(mass * (middles - mean[:, None]) ** 2, axis=1))
    np.testing.assert_allclose(case.one.std(), std, rtol=0.01)


def test_log_prob_is_finite_far_out(case):
    if case.name == "lumpy":
        assert np.all(case.dist.pdf(-0.1) == 0) and np.all(case.dist.pdf(2.1) == 0)
        return
    for side in (1,) if case.name == "counts" else (-1, 1):
        assert np.all(np.isfinite(case.dist.log_prob(case.y.mean(axis=0) + side * 50 * case.y.std(axis=0))))


def test_a_row_alone_equals_that_row_in_a_batch(case):
    alone = case.model.predict_distribution(case.x[3:4])
    np.testing.assert_allclose(alone.log_prob(case.y[3:4]), case.dist.log_prob(case.y[:ROWS])[3:4], atol=1e-4)
    np.testing.assert_allclose(alone.marginal(-1).mean(), case.one[3].mean(), atol=1e-4 * case.spread)


def test_regions_hold_their_coverage_and_the_mode(case):
    region, samples = case.dist.hdr(0.8), case.dist.sample(256, seed=1)
    inside = np.mean([region.contains(samples[:, k]) for k in range(256)])
    assert 0.77 < inside < (0.93 if case.name == "counts" else 0.84)
    assert region.contains(case.dist.mode()).all()
    assert region.threshold.shape == (ROWS,) and hasattr(region, "intervals") == (case.y.ndim == 1)


def test_joint_density_sums_to_its_marginals(case):
    if case.y.ndim == 1:
        pytest.skip("one target")
    dist = case.dist[0]
    axes = [np.linspace(*dist.marginal(j).quantile([1e-4, 1 - 1e-4])[0], 256) for j in range(2)]
    density = dist.pdf_grid(np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2)).reshape(256, 256)
    for j in range(2):
        cdf = cumulative_trapezoid(trapezoid(density, axes[1 - j], axis=1 - j), axes[j], initial=0)
        np.testing.assert_allclose(cdf, dist.marginal(j).cdf_grid(axes[j])[0], atol=0.02)


def test_a_reload_changes_nothing(case, tmp_path):
    case.model.save(tmp_path / "model.keras")
    loaded = load(tmp_path / "model.keras")
    assert type(loaded) is type(case.model)
    expected = case.dist.log_prob(case.y[:ROWS])
    np.testing.assert_array_equal(loaded.predict_distribution(case.x[:ROWS]).log_prob(case.y[:ROWS]), expected)


@needs_tensorflow
@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_the_export_agrees(case, format, tmp_path, request):
    import onnxruntime
    import tensorflow as tf

    if case.name not in EXPORTED[format] and not request.config.getoption("--release"):
        pytest.skip("run with --release")
    path = tmp_path / ("model.onnx" if format == "onnx" else "export")
    if format == "onnx" and case.name.startswith(("mdn", "nfn")):
        with pytest.raises(ValueError, match="export this model as a SavedModel"):
            case.model.export(path)
        assert not path.exists()
        return
    case.model.export(path)
    served = onnxruntime.InferenceSession(path) if format == "onnx" else tf.saved_model.load(str(path))

    def ask(name, **arguments):
        if format == "onnx":
            return served.run([name], {"x": case.x[:ROWS]} | arguments)[0]
        return served.signatures[name](x=case.x[:ROWS], **arguments)[name].numpy()

    def last(values):
        return values if case.y.ndim == 1 else values[..., -1]

    y, close = case.y[:ROWS], {"atol": 1e-4 * case.spread}
    np.testing.assert_allclose(ask("log_prob", y=y), case.dist.log_prob(y), atol=1e-4)
    np.testing.assert_allclose(last(ask("cdf", y=y)), case.one.cdf(case.observed), atol=1e-4)
    np.testing.assert_allclose(last(ask("mean")), case.one.mean(), **close)
    levels = np.linspace(0.05, 0.95, 16)
    np.testing.assert_allclose(last(ask("quantile", levels=levels)), case.one.quantile(levels), **close)
    if format == "onnx":
        return
    first, second = (last(ask("sample", num_samples=tf.constant(2000), seed=tf.constant(seed))) for seed in (1, 2))
    assert not np.array_equal(first, second)
    assert np.all(np.abs(first.mean(axis=1) - case.one.mean()) < 4.5 * case.one.std() / np.sqrt(2000))
