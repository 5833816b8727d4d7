"""From a model's source to one picklable prepared form, kept off the serving process's GIL and cached on disk."""

from .prepared import CompiledStep, InputSpecs, Prepared, Recipe, Variable
from .source import ModelSource, Source

__all__ = ["CompiledStep", "InputSpecs", "ModelSource", "Prepared", "Recipe", "Source", "Variable"]
