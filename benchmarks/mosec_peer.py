"""mosec wrapping LiteRT, on loopback: `python mosec_peer.py` is started by `serving.py`, which sets the environment.

A request is the input's raw bytes and a response is the output's, which is the cheapest that mosec can be.
"""

import os

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from mosec import Server, Worker

WORKERS, BATCH, THREADS = map(int, os.environ["PEER_SETTING"].split(","))


class LiteRT(Worker):
    resp_mime_type = "application/octet-stream"

    def __init__(self):
        self.interpreter = Interpreter(os.environ["PEER_MODEL"], num_threads=THREADS)
        self.interpreter.allocate_tensors()
        [given], [wanted] = self.interpreter.get_input_details(), self.interpreter.get_output_details()
        self.input, self.dtype, self.shape = given["index"], given["dtype"], tuple(given["shape"])
        self.output = wanted["index"]

    def deserialize(self, data):
        return np.ndarray(self.shape, self.dtype, data)

    def serialize(self, data):
        return data.tobytes()

    def forward(self, data):
        return [self.run(x) for x in data] if BATCH > 1 else self.run(data)

    def run(self, x):
        self.interpreter.set_tensor(self.input, x)
        self.interpreter.invoke()
        return self.interpreter.get_tensor(self.output)


if __name__ == "__main__":
    server = Server()
    server.append_worker(LiteRT, num=WORKERS, max_batch_size=BATCH, max_wait_time=1)
    server.run()
