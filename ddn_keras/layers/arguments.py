"""Checks and conventions for the arguments that layers and models share."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, TypeAlias

import keras

from ddn_keras.distributions.tensors import Tensor

Shape: TypeAlias = tuple[Any, ...]  # sizes, and `None` for one that is not known yet
Activation: TypeAlias = str | Callable[[Tensor], Tensor] | None


def positive_int(name: str, value: object, limit: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}.")
    if limit is not None and int(value) > limit:
        raise ValueError(f"`{name}` must be at most {limit:,}. Received: {name}={value!r}.")
    return int(value)


def member_axis(members: int | None) -> tuple[int, ...]:
    """The leading dimensions that `members` adds to a layer's weights."""
    return () if members is None else (positive_int("members", members),)


def fan_in_uniform(fan_in: int, gain: float = 1.0) -> keras.Initializer:
    """LeCun's initialiser with the fan-in spelled out, as Keras would count the members' axis into it."""
    limit = gain * (3 / fan_in) ** 0.5
    return keras.initializers.RandomUniform(-limit, limit)
