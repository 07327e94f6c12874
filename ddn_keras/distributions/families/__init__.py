"""Families of distributions: light objects over tensors, in `keras.ops`, shared by losses, queries and exports."""
