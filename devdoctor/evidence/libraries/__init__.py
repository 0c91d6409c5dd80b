"""What is peculiar to this library? One file each, found by the registry in `live/libraries.py`."""
