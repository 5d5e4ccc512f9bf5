"""What ships beside the code: models, configuration and the manifest."""

from pathlib import Path
from xml.etree import ElementTree

# Given in place of a model's folder or a shipped name, this starts with an empty map.
NO_MODEL = "none"


def resource_path(name: str) -> Path:
    """`models`, `config`, `launch` or `package.xml`: in the checkout, or where pip or colcon installed it."""
    package = Path(__file__).resolve().parents[1]
    candidates = (package.parent, *(prefix / "share" / package.name for prefix in package.parents))
    return next((folder for folder in candidates if (folder / "package.xml").is_file()), package.parent) / name


def package_version() -> str:
    return ElementTree.parse(resource_path("package.xml")).findtext("version", "")
