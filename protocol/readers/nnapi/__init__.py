"""The NNAPI reader: a model as a map of operands and positional operations."""

import importlib
import pkgutil

from .call import READERS
from .model import read_nnapi

# Each family registers its operations when it is imported.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["READERS", "read_nnapi"]
