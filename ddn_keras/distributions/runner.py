"""Runs functions of a model's variables on NumPy rows: compiled, in chunks, on a snapshot of those variables."""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import joblib
import keras
import numpy as np
from keras import ops, tree

from ddn_keras.distributions.runtime import check_runtime
from ddn_keras.distributions.tensors import Tensor, Tensors

CHUNK_FLOATS = 2**23  # the size of a chunk's largest intermediate results
CHUNK_ROWS = (16, 256, 2048)  # few sizes, as each one is compiled
CHUNK_POINTS = 1024
THREADS = min(joblib.cpu_count(), 8)  # a chunk is too small for XLA to keep several cores busy with it

Function = Callable[..., Tensors]


@dataclass
class Runner:
    """Calls `query(prepare(rows), points)`, and keeps what it has compiled.

    `row_cost` and `point_cost` are rough counts of the floats that one row, and one of its points, need.
    `recipe` is a function and its arguments that make this runner anew, which is how it is pickled.
    """

    prepare: Callable[[Tensors], object]
    variables: Sequence[keras.Variable]
    jit_compile: bool
    row_cost: int
    point_cost: int = 1
    recipe: tuple[Callable[..., "Runner"], tuple[object, ...]] | None = None
    chunk_rows: tuple[int, ...] = CHUNK_ROWS
    min_compiled_floats: int = 2**23  # a smaller job is over before XLA would have compiled it
    _compiled: dict[Hashable, Function] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __reduce__(self) -> tuple[Callable[..., "Runner"], tuple[object, ...]]:
        if self.recipe is None:
            raise TypeError("This runner has no recipe, so it cannot be pickled.")
        return self.recipe

    def run(
        self,
        key: Hashable,
        query: Function,
        state: list[Tensor],
        rows: Tensors,
        points: np.ndarray | None = None,
        hidden_points: int = 0,
    ) -> Tensors:
        """`points` is `(rows or 1, g, ...)`; a query that takes them returns arrays of shape `(rows, g, ...)`.

        `key` names the query. `hidden_points` says at how many more points it evaluates each row.
        """
        check_runtime()
        if points is None:
            return self._run_rows(key, query, state, (rows,), hidden_points)
        count = points.shape[1]
        num_rows = len(tree.flatten(rows)[0])
        size = min(count if num_rows > CHUNK_ROWS[-1] else 1 << (count - 1).bit_length(), CHUNK_POINTS)
        blocks = []
        for start in range(0, count, size):
            block = _window(points, start, size, axis=1)
            block = np.broadcast_to(block, (num_rows, *block.shape[1:]))
            blocks.append(self._run_rows(key, query, state, (rows, block), size + hidden_points))
        return tree.map_structure(lambda *parts: np.concatenate(parts, axis=1)[:, :count], *blocks)

    def _run_rows(
        self, key: Hashable, query: Function, state: list[Tensor], arrays: Tensors, num_points: int
    ) -> Tensors:
        count = len(tree.flatten(arrays)[0])
        cost = self.row_cost + self.point_cost * num_points
        affordable = max(CHUNK_FLOATS // cost, 1)
        needed = next((size for size in self.chunk_rows if size >= count), self.chunk_rows[-1])
        size = min(needed, 1 << (affordable.bit_length() - 1))
        function = self._compile(key, query, self.jit_compile and count * cost >= self.min_compiled_floats)

        def answer(start: int) -> Tensors:
            chunk = tree.map_structure(lambda array: _window(array, start, size, axis=0), arrays)
            return tree.map_structure(np.asarray, function(state, *chunk))

        results = [answer(0)]  # alone, as it may compile
        with ThreadPoolExecutor(THREADS) as pool:
            results += pool.map(answer, range(size, count, size))
        return tree.map_structure(lambda *parts: np.concatenate(parts)[:count], *results)

    def _compile(self, key: Hashable, query: Function, with_xla: bool) -> Function:
        with_xla = with_xla or keras.backend.backend() == "jax"

        def function(state: list[Tensor], rows: Tensors, *points: Tensor) -> Tensors:
            with keras.StatelessScope(list(zip(self.variables, state, strict=True))):
                return query(self.prepare(rows), *points)

        with self._lock:
            if (key, with_xla) not in self._compiled:
                self._compiled[key, with_xla] = compile_function(function, with_xla)
            return self._compiled[key, with_xla]


def snapshot(variables: Sequence[keras.Variable]) -> list[Tensor]:
    return [ops.convert_to_tensor(np.array(variable)) for variable in variables]


def compile_function(function: Function, jit_compile: bool) -> Function:
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)  # without it JAX compiles each operation, which is slower in every way
    import tensorflow as tf

    # One traced function for each set of shapes, as `tf.function` itself warns when it traces again.
    traced: dict[Hashable, Function] = {}

    def call(state: list[Tensor], *arrays: Tensors) -> Tensors:
        tensors = tree.map_structure(tf.constant, arrays)
        shapes = tuple(array.shape for array in tree.flatten(arrays))
        if shapes not in traced:
            wrapped = tf.function(lambda *args: function(*args), jit_compile=jit_compile, autograph=False)
            traced[shapes] = wrapped.get_concrete_function(state, *tensors)
        return traced[shapes](state, *tensors)

    return call


def _window(array: np.ndarray, start: int, size: int, axis: int) -> np.ndarray:
    """`size` entries from `start` on, with the last one repeated where they run out."""
    part = array[(slice(None),) * axis + (slice(start, start + size),)]
    return part if part.shape[axis] == size else np.take(part, np.arange(size), axis=axis, mode="clip")
