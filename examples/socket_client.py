"""Run a model on a server: start `nnloop serve`, then `python examples/socket_client.py MODEL.tflite [ADDRESS]`."""

import sys

import numpy as np
import trio

from nnloop.protocol import connect
from nnloop.protocol.results import Result, StepDone


async def main(path, address=None):
    async with connect(address) as client:
        model = await client.prepare(path)  # the file's bytes are sent; the server never opens a path
        inputs = [np.zeros(info.shape, info.dtype) for info in model.inputs]

        async with model.stream(inputs) as events:
            async for event in events:
                if isinstance(event, StepDone):
                    print(f"step {event.index} on {event.device}: {event.time_on_device_us:.0f} us")
                elif isinstance(event, Result):
                    print("outputs:", *(f"{output.dtype}{list(output.shape)}" for output in event.outputs))

        results = []

        async def execute():
            results.append(await model.execute(inputs, timeout=30))

        async with trio.open_nursery() as nursery:  # all are in flight at once, on the one connection
            for _ in range(20):
                nursery.start_soon(execute)
        print(f"{len(results)} results; the slowest took {max(r.timing.total_us for r in results):.0f} us")


if __name__ == "__main__":
    trio.run(main, *sys.argv[1:])
