"""Turns a post into what the model sees: its text, and its images as a person would see them."""

from importlib import import_module
from typing import TYPE_CHECKING

from detector.media.settings import MediaSettings

__all__ = ["MediaLoader", "MediaSettings", "encode_picture"]

if TYPE_CHECKING:
    from detector.media.loader import MediaLoader
    from detector.media.pixels import encode_picture
else:
    # Imported on first use: every command reads the settings, and few need Pillow, numpy or httpx.
    _MODULES = {"MediaLoader": "loader", "encode_picture": "pixels"}

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
