"""What is this object? Each is read without running its code, and with no syntax tree."""
