"""The error that users are meant to read."""


class InputError(Exception):
    """Bad input. The message names the file or setting, the cause and the remedy, and is shown without a traceback."""
