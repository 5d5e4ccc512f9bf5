"""Where the shipped models and configuration lie."""

from pathlib import Path


def resource_path(name: str) -> Path:
    """The shipped folder `models`, `config` or `launch`: in the checkout, or where pip or colcon installed it."""
    package = Path(__file__).resolve().parents[1]
    candidates = (package.parent, *(prefix / "share" / package.name for prefix in package.parents))
    return next((folder for folder in candidates if (folder / "package.xml").is_file()), package.parent) / name
