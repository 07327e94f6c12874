"""Toy tasks with known densities, and ten regression tables from the UCI repository."""

from ddn_keras.datasets.catalogue import UCI_TABLES, Source
from ddn_keras.datasets.toys import M2U, MNG, TOYS, Banana, Toy
from ddn_keras.datasets.uci import Table, load_uci

__all__ = ["M2U", "MNG", "TOYS", "UCI_TABLES", "Banana", "Source", "Table", "Toy", "load_uci"]
