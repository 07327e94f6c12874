"""Typed columns become features, and targets become intervals."""
