"""A model inside a FastAPI application: `MODEL=model.tflite uvicorn fastapi_app:app`.

POST /classify takes the raw bytes of the model's input, and gives the top classes.
"""

import os
from contextlib import asynccontextmanager

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse

from nnloop.protocol import NNLoopError
from nnloop.runtime import aio


@asynccontextmanager
async def lifespan(app):
    async with aio.open_sandbox(devices=["cpu"]) as sandbox:
        yield {"model": await sandbox.prepare(os.environ["MODEL"])}


app = FastAPI(lifespan=lifespan)


@app.exception_handler(NNLoopError)
async def report(request: Request, error: NNLoopError):
    code = 400 if error.status.name == "INVALID_ARGUMENT" else 503
    return JSONResponse({"status": error.status.name, "message": error.message}, code)


@app.post("/classify")
async def classify(request: Request, top: int = 3):
    model = request.state.model
    [info] = model.inputs
    try:
        x = np.frombuffer(await request.body(), info.dtype).reshape(info.shape)
    except ValueError:
        raise HTTPException(400, f"expected the bytes of {info.dtype}{list(info.shape)}") from None
    result = await model.execute([x], timeout=5.0)  # the event loop goes on serving meanwhile
    classes = np.argsort(-result.outputs[0].ravel().astype(float), kind="stable")[:top]
    return {"classes": classes.tolist(), "total_us": result.timing.total_us}
