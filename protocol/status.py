"""How things fail: NNAPI's error statuses, and the one exception that carries them."""

import enum


class ErrorStatus(enum.Enum):
    """NNAPI's `ErrorStatus`, with CANCELLED added. TRANSIENT means that a retry may work."""

    DEVICE_UNAVAILABLE = 1
    GENERAL_FAILURE = 2
    OUTPUT_INSUFFICIENT_SIZE = 3
    INVALID_ARGUMENT = 4
    MISSED_DEADLINE_TRANSIENT = 5
    MISSED_DEADLINE_PERSISTENT = 6
    RESOURCE_EXHAUSTED_TRANSIENT = 7
    RESOURCE_EXHAUSTED_PERSISTENT = 8
    CANCELLED = 100


class NNLoopError(Exception):
    """Every failure that nnloop reports. The message names the operation, operand or limit at fault."""

    def __init__(self, status: ErrorStatus, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        return f"{self.status.name}: {self.message}"


def invalid(message: str) -> NNLoopError:
    """The error for a model, request or setting that is wrong."""
    return NNLoopError(ErrorStatus.INVALID_ARGUMENT, message)


def require(condition: object, message: str) -> None:
    if not condition:
        raise invalid(message)
