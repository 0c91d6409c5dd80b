"""Tensors that have the wrong dtype."""
