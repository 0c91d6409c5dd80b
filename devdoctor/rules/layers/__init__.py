"""Parts of a model that `.to()` leaves behind, or cannot move."""
