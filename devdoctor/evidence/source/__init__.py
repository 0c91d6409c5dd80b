"""What does the text say? Cells and their syntax trees, with no live object."""
