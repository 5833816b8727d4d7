"""Reports for people: why a plan is as it is, and where two runs of a model part ways."""

from .divergence import Divergence, LayerError, compare
from .dump import read_dump, write_dump
from .explanation import Report, explain
from .page import render_html

__all__ = ["Divergence", "LayerError", "Report", "compare", "explain", "read_dump", "render_html", "write_dump"]
