"""A GPU that is missing, full or unusable."""
