"""NGBoost, CatBoost and quantile-forest, each stopped or tuned on a tenth of the training rows."""

from typing import Any

import numpy as np
from scipy import stats
from sklearn.model_selection import train_test_split

LEVELS = (np.arange(200) + 0.5) / 200


def gaussian_scores(mean: np.ndarray, std: np.ndarray, y: np.ndarray) -> dict[str, float]:
    z = (y - mean) / std
    crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))
    nll = np.log(std) - stats.norm.logpdf(z)
    return {"nll": nll.mean(), "crps": crps.mean(), "coverage": np.mean(np.abs(z) <= stats.norm.ppf(0.95))}


class NGBoost:
    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> "NGBoost":
        from ngboost import NGBRegressor

        x, x_val, y, y_val = train_test_split(x, y, test_size=0.1, random_state=seed)
        # At the default rate of 0.01, 2000 trees are too few for the large tables.
        rate = 0.01 if len(x) < 5000 else 0.04
        self.model = NGBRegressor(n_estimators=2000, learning_rate=rate, random_state=seed, verbose=False)
        self.model.fit(x, y, X_val=x_val, Y_val=y_val, early_stopping_rounds=50)
        return self

    def scores(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        dist = self.model.pred_dist(x, max_iter=self.model.best_val_loss_itr + 1)
        return gaussian_scores(dist.loc, dist.scale, y)


class CatBoost:
    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> "CatBoost":
        from catboost import CatBoostRegressor

        x, x_val, y, y_val = train_test_split(x, y, test_size=0.1, random_state=seed)
        self.model = CatBoostRegressor(
            loss_function="RMSEWithUncertainty", iterations=3000, random_seed=seed, allow_writing_files=False
        )
        self.model.fit(x, y, eval_set=(x_val, y_val), early_stopping_rounds=100, verbose=False)
        return self

    def scores(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        mean, variance = self.model.predict(x).T
        return gaussian_scores(mean, np.sqrt(variance), y)


class QuantileForest:
    """Its leaf size and share of features are chosen by CRPS; it is then refitted on every row."""

    def fit(self, x: np.ndarray, y: np.ndarray, seed: int) -> "QuantileForest":
        x_fit, x_val, y_fit, y_val = train_test_split(x, y, test_size=0.1, random_state=seed)
        grid = [(1, 1.0), (1, 0.4), (5, 0.4), (30, 1.0)]
        crps = [self._grow(x_fit, y_fit, seed, 40, *choice).scores(x_val, y_val)["crps"] for choice in grid]
        return self._grow(x, y, seed, 200, *grid[np.argmin(crps)])

    def _grow(self, x: np.ndarray, y: np.ndarray, seed: int, trees: int, leaf: int, share: float) -> Any:
        from quantile_forest import RandomForestQuantileRegressor

        self.model = RandomForestQuantileRegressor(
            trees, min_samples_leaf=leaf, max_features=share, max_samples_leaf=None, random_state=seed, n_jobs=-1
        ).fit(x, y)
        return self

    def scores(self, x: np.ndarray, y: np.ndarray) -> dict[str, float]:
        """A forest has no density, so no NLL. CRPS is twice the mean pinball loss."""
        quantiles = self.model.predict(x, quantiles=[0.05, 0.95, *LEVELS])
        low, high, error = quantiles[:, 0], quantiles[:, 1], y[:, None] - quantiles[:, 2:]
        crps = 2 * np.mean(error * (LEVELS - (error < 0)))
        return {"nll": np.nan, "crps": crps, "coverage": np.mean((low <= y) & (y <= high))}


PEERS = {"ngboost": NGBoost, "catboost": CatBoost, "quantile-forest": QuantileForest}
