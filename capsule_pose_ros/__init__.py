"""Real-time 6-DoF localization of an endoscopic capsule from its own camera."""

from importlib import import_module
from typing import Any

# Each is imported when it is first used, so that `capsule-pose --help` loads no library.
_MODULES = {
    "Frame": "core.frame",
    "InputError": "core.errors",
    "Localizer": "localization.localizer",
    "localize_frames": "localization.shortcuts",
    "localize_image": "localization.shortcuts",
    "read_camera": "formats.camera_yaml",
    "read_model": "formats.model",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
