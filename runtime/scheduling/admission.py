"""Bounding accepted work by count and by bytes."""

_HEADROOM = 8
"""An eighth more than each limit is kept for owners that hold little."""
_LITTLE = 32


class Account:
    """What one owner holds."""

    __slots__ = ("nbytes", "requests")

    def __init__(self) -> None:
        self.requests = 0
        self.nbytes = 0


class Admission:
    """An owner that fills the limits does not lock out the others, and a request above the byte limit runs alone."""

    def __init__(self, max_requests: int, max_bytes: int) -> None:
        self._max_requests = max_requests
        self._max_bytes = max_bytes
        self.requests = 0
        self.nbytes = 0

    def take(self, account: Account, nbytes: int) -> bool:
        """Charge the account if there is room."""
        nbytes = min(nbytes, self._max_bytes)
        max_requests, max_bytes = self._max_requests, self._max_bytes
        if account.requests < max_requests // _LITTLE and account.nbytes + nbytes <= max_bytes // _LITTLE:
            max_requests += max_requests // _HEADROOM
            max_bytes += max_bytes // _HEADROOM
        if self.requests >= max_requests or self.nbytes + nbytes > max_bytes:
            return False
        self._charge(account, nbytes, 1)
        return True

    def give_back(self, account: Account, nbytes: int) -> None:
        self._charge(account, -min(nbytes, self._max_bytes), -1)

    def _charge(self, account: Account, nbytes: int, requests: int) -> None:
        self.requests += requests
        self.nbytes += nbytes
        account.requests += requests
        account.nbytes += nbytes
