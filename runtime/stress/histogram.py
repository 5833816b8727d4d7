"""Percentiles of any number of times, in constant memory."""

import math
from collections import Counter

PERCENTILES = (50, 90, 99, 99.9)

_BUCKETS_PER_E = 100
"""So a bucket is 1% wide."""


class Histogram:
    def __init__(self) -> None:
        self.count = 0
        self._largest = 0.0
        self._buckets: Counter[int] = Counter()

    def add(self, microseconds: float) -> None:
        self.count += 1
        self._buckets[round(math.log1p(microseconds) * _BUCKETS_PER_E)] += 1
        if microseconds > self._largest:
            self._largest = microseconds

    def percentile(self, percent: float) -> float | None:
        remaining = self.count * percent / 100
        for bucket in sorted(self._buckets):
            remaining -= self._buckets[bucket]
            if remaining <= 0:
                return min(math.expm1(bucket / _BUCKETS_PER_E), self._largest)
        return None

    def summary(self) -> dict[str, float | None]:
        percentiles = {f"p{percent}": self.percentile(percent) for percent in PERCENTILES}
        return {"count": self.count, **percentiles, "max": self._largest if self.count else None}
