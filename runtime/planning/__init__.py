"""Cutting a model into steps, and explaining the cut. No I/O and no clocks."""
