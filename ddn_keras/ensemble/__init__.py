"""Trains several kinds of network on several folds, and combines them into one model."""
