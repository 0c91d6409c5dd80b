"""What would the fix be? Nothing here changes the kernel or a cell."""
