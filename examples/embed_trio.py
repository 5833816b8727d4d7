"""Inference inside a trio application: `python examples/embed_trio.py [MODEL.tflite]`.

A camera task needs each frame's answer soon, while a background job keeps the devices busy. Without a file, the
demo's network is used.
"""

import sys

import numpy as np
import trio

from nnloop.protocol import NNLoopError
from nnloop.runtime import Result, StepDone, open_sandbox
from nnloop.runtime.demo import face_network

FRAMES = 10
FRAME_SECONDS = 1 / 30


def capture(model):
    return [np.zeros(info.shape, info.dtype) for info in model.inputs]


async def camera(model):
    for frame in range(FRAMES):
        try:
            result = await model.execute(capture(model), timeout=FRAME_SECONDS, priority="high")
            print(f"frame {frame}: {result.timing.total_us:.0f} us, of which {result.timing.queued_us:.0f} queued")
        except NNLoopError as error:
            print(f"frame {frame}: dropped, {error.status.name}")
        await trio.sleep(FRAME_SECONDS)


async def background(model):
    while True:
        await model.execute(capture(model), priority="low")


async def main(path=None):
    async with open_sandbox() as sandbox:
        model = await sandbox.prepare(path or face_network(), partition="greedy")

        async with model.stream(capture(model)) as events:
            async for event in events:
                if isinstance(event, StepDone):
                    print(f"step {event.index} on {event.device}: {event.time_on_device_us:.0f} us on the device")
                elif isinstance(event, Result):
                    print(f"on the board this would take about {event.timing.modelled_us:.0f} us")

        async with trio.open_nursery() as nursery:
            for _ in range(8):
                nursery.start_soon(background, model)
            await camera(model)
            nursery.cancel_scope.cancel()  # the background's queued requests never run

        print("answers:", sandbox.stats()["requests"]["answered"])


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
