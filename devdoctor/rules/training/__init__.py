"""Optimizers, and parameters that are not trained."""
