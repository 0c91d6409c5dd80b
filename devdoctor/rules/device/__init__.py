"""Tensors and models that are on the wrong device."""
