"""The helper process, where reading and compiling hold nobody's GIL and an LLVM abort takes nothing with it."""

import gc
import pickle
import sys
from collections.abc import Sequence

from ...device import Device
from ...device.process import answer_parent
from .prepared import Recipe, prepare

_IDLE_SECONDS = 60.0
"""An idle helper exits, which gives its memory back."""


def _answer(question: tuple[Recipe, Sequence[Device]]) -> bytes:
    return pickle.dumps(prepare(*question), pickle.HIGHEST_PROTOCOL)


if __name__ == "__main__":
    gc.set_threshold(100_000)  # compiling makes millions of objects and few cycles
    sys.setswitchinterval(0.0005)  # so that the thread that drives LLVM need not wait long between its calls
    answer_parent(_answer, _IDLE_SECONDS)
