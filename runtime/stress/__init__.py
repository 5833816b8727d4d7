"""The stress tool: a seeded load with cancellations, disconnects and faults, in which every answer is checked."""

from .cases import make_subject
from .load import StressRun
from .plot import render_plot
from .report import Report, Sample
from .scenario import Scenario
from .targets import Embedded, Remote

__all__ = ["Embedded", "Remote", "Report", "Sample", "Scenario", "StressRun", "make_subject", "render_plot"]
