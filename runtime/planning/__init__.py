"""Cutting a model into steps, and explaining the cut. No I/O and no clocks."""

from .extraction import step_model
from .partitioner import partition
from .plan import CPU, Placement, Plan, Step
from .search import Strategy

__all__ = ["CPU", "Placement", "Plan", "Step", "Strategy", "partition", "step_model"]
