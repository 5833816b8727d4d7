"""Every operation in plain numpy: the specification of the kernels, and the fallback where there is none."""

import importlib
import pkgutil

from .registry import REFERENCES, compute

# Each family registers its operations when it is imported.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

__all__ = ["REFERENCES", "compute"]
