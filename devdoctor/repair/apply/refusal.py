"""The one error that applying or undoing a fix is expected to raise."""


class Refused(Exception):
    """Nothing was changed. The message says why, and reads on from "because"."""
