"""The reader of .tflite files."""

import importlib
import pkgutil

from .reader import read_tflite
from .registry import BUILTINS, CUSTOMS

# Each family registers its operators when it is imported.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["BUILTINS", "CUSTOMS", "read_tflite"]
