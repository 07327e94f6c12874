"""The trained networks and other learners as one predictor, which the student then imitates."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from ddn_keras.data.reader import Scaled
from ddn_keras.distributions.families.observed import Latents
from ddn_keras.distributions.tensors import Tensor
from ddn_keras.ensemble.learners import Learner
from ddn_keras.ensemble.reach import OPEN_END, Reach, latent_values
from ddn_keras.models.held_out import LEVELS, LOG_WIDENINGS, Answers, Examiner, Questions

PRIOR_ROWS = 0.5
DISAGREEMENT = 2.0  # a member's error adds to its own variance once, and to the mixture's once more
MIN_VOTE = 0.04  # a learner with less is not worth asking


@dataclass
class Teachers:
    """The kinds of network, mixed in their `shares`. The `movable` ones are first moved to an agreed centre.

    Attributes:
        state: the networks' weights.
        cuts: `(targets, 2)`: where the latent variables end.
        votes: the weight in that centre of each kind, and then of each of `learners`.
    """

    examiner: Examiner
    state: list[Tensor]
    cuts: np.ndarray
    reach: Reach
    shares: np.ndarray
    movable: np.ndarray
    learners: list[Learner] = field(default_factory=list)
    votes: np.ndarray | None = None

    def agreeing(self, learners: list[Learner], rows: Questions) -> "Teachers":
        """With the `votes` that bring the centre closest to the one target of held-out `rows`."""
        quantiles = self.examiner.ask(self.state, rows).latent_quantiles
        centres = self.reach.centres(quantiles)[..., 0]
        opinions = np.column_stack([centres, *(_own_fold(learner, rows) for learner in learners)])
        spreads = self.reach.drawn_in(quantiles, LEVELS)[:, :, 0].std(axis=-1).mean(axis=1)
        votes = _fit_votes(opinions, spreads + 1e-6, rows)
        is_heard = np.append(np.ones(len(self.shares), bool), votes[len(self.shares) :] >= MIN_VOTE)
        heard = [learner for learner, kept in zip(learners, is_heard[len(self.shares) :], strict=True) if kept]
        return replace(self, learners=heard, votes=votes[is_heard] / votes[is_heard].sum())

    def ask(self, rows: Questions) -> Answers:
        """Each row is answered by its own fold alone."""
        answers = self.examiner.ask(self.state, rows)
        if self.votes is not None:
            others = [_own_fold(learner, rows) for learner in self.learners]
            centres = self.reach.centres(answers.latent_quantiles)
            shifts = (self._agreed(centres, others) - centres) * self.movable[:, None]
            answers = self.examiner.ask(self.state, rows, shifts)
        return answers._replace(latent_quantiles=self.reach.drawn_in(answers.latent_quantiles, LEVELS))

    def draw(self, x: np.ndarray, latents: Latents, folds: int, rng: np.random.Generator) -> np.ndarray:
        """Latent draws, `(rows, targets, len(LEVELS))`, one from each equal slice of probability.

        They come from a mixture of each kind's first `folds` folds, which is wider in the rows where they disagree.
        """
        levels = LEVELS + rng.uniform(-0.49999, 0.49999, (len(x), len(LEVELS))) / len(LEVELS)
        quantiles = self.examiner.quantiles(self.state, Scaled(x), latents, levels)[:, :, :folds]
        centres = self.reach.centres(quantiles)[..., None]
        own_centre = np.tensordot(centres.mean(axis=2), self.shares, (1, 0))
        narrowing = self._narrowing(centres - own_centre[:, None, None], quantiles)

        size = (len(x), 1, len(LEVELS))
        kinds = rng.choice(len(self.shares), size, p=self.shares)
        rows, targets, slices = np.ogrid[: len(x), : quantiles.shape[-2], : len(LEVELS)]
        chosen = (rows, kinds, rng.integers(folds, size=size), targets)
        centre = centres[(*chosen, 0)]
        is_movable = self.movable[kinds]
        draws = centre + np.where(is_movable, narrowing, 1) * (quantiles[(*chosen, slices)] - centre)
        if self.votes is not None:
            others = [learner(x)[:, :folds].mean(axis=1) for learner in self.learners]
            agreed = self._agreed(centres[..., 0].mean(axis=2), others)
            draws = self._moved(draws, centre, (agreed - own_centre) * is_movable)
        return self.reach.drawn_in(draws, levels[:, None])

    def moments(self, answers: Answers) -> tuple[np.ndarray, np.ndarray]:
        """The latent variables' means and variances, `(rows, targets)`."""
        quantiles = answers.latent_quantiles
        mean = np.einsum("k,rkt->rt", self.shares, quantiles.mean(axis=-1))
        variance = np.einsum("k,rkt->rt", self.shares, np.square(quantiles - mean[:, None, :, None]).mean(axis=-1))
        return mean, variance

    def log_widths_over_probe(self, rows: Questions) -> np.ndarray:
        """`(members, targets)`: how much wider each member's answers are than those of its kind's last fold."""
        levels = np.tile(LEVELS, (len(rows.folds), 1))
        quantiles = self.examiner.quantiles(self.state, rows.x, rows.latents, levels)
        log_widths = np.log(self.reach.drawn_in(quantiles, LEVELS).std(axis=-1) + 1e-9).mean(axis=0)
        return np.concatenate(log_widths - log_widths[:, -1:])

    def log_likelihoods(self, rows: Questions) -> np.ndarray:
        as_they_are = self.ask(rows).log_likelihoods[:, np.abs(LOG_WIDENINGS).argmin()].sum(axis=-1)
        return np.log(np.exp(as_they_are, dtype=float) @ self.shares + 1e-300)

    def _agreed(self, centres: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
        """`(rows, 1, 1)`, from the kinds' `centres`, `(rows, kinds, 1)`, and the learners'."""
        return (np.column_stack([centres[..., 0], *others]) @ self.votes)[:, None, None]

    def _narrowing(self, deviations: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        """`(targets, 1)`. Each member was widened to cover its own errors, which a mixture would count again."""
        between = np.tensordot(np.square(deviations[..., 0]).mean(axis=2), self.shares, (1, 0))
        variances = self.reach.drawn_in(quantiles, LEVELS).var(axis=-1)
        within = np.tensordot(variances.mean(axis=2), self.shares, (1, 0))
        return (1 + DISAGREEMENT * np.median(between / (within + 1e-12), axis=0))[:, None] ** -0.5

    def _moved(self, quantiles: np.ndarray, centres: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """A quantile moves less the nearer it is to an end, so that none passes it."""
        low, high = self.cuts[0].astype(float)
        room = np.minimum((quantiles - low) / (centres - low + 1e-9), (high - quantiles) / (high - centres + 1e-9))
        shifts = np.clip(shifts, 0.8 * (low - centres), 0.8 * (high - centres))
        return quantiles + shifts * np.clip(room, 0, 1)


def _own_fold(learner: Learner, rows: Questions) -> np.ndarray:
    return learner(rows.x.values)[np.arange(len(rows.folds)), rows.folds]


def _fit_votes(opinions: np.ndarray, spreads: np.ndarray, rows: Questions) -> np.ndarray:
    """Small misses count as squares and large ones as lengths, as in the CRPS."""
    seen = rows.latents.seen
    values = latent_values(seen)[:, 0]
    least = np.where(seen.low[:, 0, 0] < -OPEN_END, 0.0, -np.inf)  # towards an open end, nothing is a miss
    most = np.where(seen.high[:, 0, 0] > OPEN_END, 0.0, np.inf)

    def loss(logits: np.ndarray) -> float:
        votes = softmax(logits)
        misses = np.clip(opinions @ votes - values, least, most)
        typical_miss = np.average(np.hypot(misses, 0.7 * spreads), weights=rows.weights)
        return np.log(typical_miss) - PRIOR_ROWS * np.log(votes).mean() / rows.weights.sum()

    start = np.zeros(opinions.shape[1])
    return softmax(minimize(lambda logits: 100 * loss(logits), start, bounds=[(-6, 6)] * len(start)).x)
