"""Where the shipped models and configuration lie."""

from pathlib import Path


def resource_path(name: str) -> Path:
    """The shipped folder `models`, `config` or `launch`."""
    return Path(__file__).resolve().parents[2] / name
