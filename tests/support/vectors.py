"""The NNAPI conformance vectors: loading them, replaying them and judging the outputs.

make vectors                                                  # everything, with compilation forced
PYTHONPATH=tests python -m support.vectors 'conv2d*' 'V1_3/*lstm*'     # chosen files, with no SandBox
"""

import argparse
import copy
import fnmatch
import functools
import lzma
import math

import msgpack
import numpy as np

from nnloop.device import CompileOptions, RunControl
from nnloop.device.lowering import evaluate
from nnloop.protocol import ErrorStatus, Model, NNLoopError
from support.data import DATA

CASE_COUNT = 7861
VECTORS = DATA / "nnapi/vectors"
FILES = sorted(str(path.relative_to(VECTORS)).removesuffix(".msgpack.xz") for path in VECTORS.glob("*/*.msgpack.xz"))

FAILING_LOOP_TIMEOUT = 0.05
"""Seconds that a case which must fail may loop for."""

_HALF_TOLERANCE = 5 * 2.0**-10
_DTYPES = {
    "FLOAT32": "float32",
    "FLOAT16": "float16",
    "INT32": "int32",
    "UINT32": "uint32",
    "BOOL": "bool",
    "BOOL8": "bool",
    "QUANT8_ASYMM": "uint8",
    "QUANT8_ASYMM_SIGNED": "int8",
    "QUANT8_SYMM": "int8",
    "QUANT8_SYMM_PER_CHANNEL": "int8",
    "QUANT16_SYMM": "int16",
    "QUANT16_ASYMM": "uint16",
}


def load(file):
    return msgpack.unpackb(lzma.decompress((VECTORS / f"{file}.msgpack.xz").read_bytes()))


def operands_of(case, side):
    main = case["model"]["subgraphs"][0]
    return [main["operands"][index] for index in main[side]]


def arrays_of(case, side):
    """The request's "inputs" (None where omitted) or its expected "outputs"."""
    return [
        given and _array(given, operand) for given, operand in zip(case[side], operands_of(case, side), strict=True)
    ]


def _array(given, operand):
    dtype, shape = np.dtype(_DTYPES[operand["type"].removeprefix("TENSOR_")]), given["dimensions"]
    return np.frombuffer(given["data"], dtype, math.prod(shape)).reshape(shape)


def tolerance(case, type_name):
    """(atol, rtol): AOSP's, but exact for int32."""
    operands = (operand for subgraph in case["model"]["subgraphs"] for operand in subgraph["operands"])
    half = case["model"]["relaxed"] or any(operand["type"] == "TENSOR_FLOAT16" for operand in operands)
    if "FLOAT" in type_name:
        return (_HALF_TOLERANCE, _HALF_TOLERANCE) if half else (1e-5, 5 * 2.0**-23)
    if "QUANT" in type_name:
        return (3 if "mobilenet" in case["name"] else 1), 0
    return 0, 0


def assert_outputs_pass(case, outputs):
    expected = zip(case["outputs"], operands_of(case, "outputs"), strict=True)
    for index, (actual, (stored, operand)) in enumerate(zip(outputs, expected, strict=True)):
        if stored["ignored"]:
            continue
        wanted = _array(stored, operand)
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), (
            f"output {index} is {actual.dtype}{actual.shape}, expected {wanted.dtype}{wanted.shape}"
        )
        atol, rtol = tolerance(case, operand["type"])
        passing = np.isclose(actual.astype(np.float64), wanted.astype(np.float64), rtol, atol, equal_nan=True)
        assert passing.all(), f"output {index} has {actual[~passing][:6]}, expected {wanted[~passing][:6]}"
    if case.get("multinomial_tolerance"):
        logits = arrays_of(case, "inputs")[0].astype(np.float64)
        assert outputs[0].shape == tuple(case["outputs"][0]["dimensions"])
        for row, samples in zip(np.exp(logits), outputs[0], strict=True):
            shares = np.bincount(samples, minlength=len(row)) / len(samples)
            assert np.abs(shares - row / row.sum()).max() <= case["multinomial_tolerance"]


def fault_in(case, answer):
    """What is wrong with an answer, which is the outputs or an NNLoopError; None if it passes."""
    if isinstance(answer, NNLoopError):
        # GENERAL_FAILURE would be an exception of ours in disguise, not a check.
        refused = case["expect_failure"] and answer.status is not ErrorStatus.GENERAL_FAILURE
        return None if refused else f"{case['name']}: {answer}"
    if case["expect_failure"]:
        return f"{case['name']}: expected a failure"
    try:
        assert_outputs_pass(case, answer)
    except AssertionError as error:
        return f"{case['name']}: {error}"
    return None


def answer_in_process(case, compile="never"):
    control = RunControl(loop_timeout=FAILING_LOOP_TIMEOUT) if case["expect_failure"] else None
    try:
        model = Model.from_nnapi(case["model"])
        return evaluate(model, arrays_of(case, "inputs"), CompileOptions(compile=compile), control=control)
    except NNLoopError as error:
        return error


async def answer_in_sandbox(sandbox, case, **settings):
    loop_timeout = FAILING_LOOP_TIMEOUT if case["expect_failure"] else None
    try:
        model = await sandbox.prepare(Model.from_nnapi(case["model"]), **settings)
        try:
            return (await model.execute(arrays_of(case, "inputs"), loop_timeout=loop_timeout)).outputs
        finally:
            await model.release()
    except NNLoopError as error:
        return error


def with_dynamic_outputs(case):
    """The case with every dimension of every subgraph's outputs unknown, as AOSP replays it; None if it does not."""
    if case["expect_failure"] or not all(operand["dimensions"] for operand in operands_of(case, "outputs")):
        return None
    case = copy.deepcopy(case)
    for subgraph in case["model"]["subgraphs"]:
        for index in subgraph["outputs"]:
            operand = subgraph["operands"][index]
            operand["dimensions"] = [0] * len(operand["dimensions"])
    return case


_UNSIGNED_ONLY = ("HASHTABLE_LOOKUP", "LSH_PROJECTION", "PAD_V2", "CAST", "QUANTIZED_16BIT_LSTM")


def with_signed_types(case):
    """A one-operation QUANT8_ASYMM case as QUANT8_ASYMM_SIGNED, as AOSP replays it; None for any other."""
    main = case["model"]["subgraphs"][0]
    if (
        len(case["model"]["subgraphs"]) > 1
        or len(main["operations"]) > 1
        or not any(map(_is_unsigned, main["operands"]))
    ):
        return None
    if main["operations"][0]["type"] in _UNSIGNED_ONLY:
        return None
    case = copy.deepcopy(case)
    operands = case["model"]["subgraphs"][0]["operands"]
    arguments = zip(case["inputs"] + case["outputs"], main["inputs"] + main["outputs"], strict=True)
    for holder, index in (*arguments, *zip(operands, range(len(operands)), strict=True)):
        if holder and holder.get("data") and _is_unsigned(operands[index]):
            holder["data"] = (np.frombuffer(holder["data"], np.uint8) ^ 0x80).tobytes()
    for operand in filter(_is_unsigned, operands):
        operand.update(type="TENSOR_QUANT8_ASYMM_SIGNED", zero_point=operand["zero_point"] - 128)
    return case


def _is_unsigned(operand):
    return operand["type"] == "TENSOR_QUANT8_ASYMM"


REPLAYS = {"plain": lambda case: case, "dynamic": with_dynamic_outputs, "signed": with_signed_types}


def main():
    parser = argparse.ArgumentParser(description="Run vector files in this process, on the CPU.")
    parser.add_argument("patterns", nargs="*", default=["*"], help="file names, such as 'conv2d*' or 'V1_3/*lstm*'")
    parser.add_argument("--compile", choices=("never", "always"), default="never")
    parser.add_argument("--replay", choices=REPLAYS, default="plain")
    parser.add_argument("--show", type=int, default=2, help="how many failures to print for each file")
    arguments = parser.parse_args()
    answer = functools.partial(answer_in_process, compile=arguments.compile)
    total = failed = 0
    for file in FILES:
        if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns for name in (file, file.split("/")[1])):
            cases = list(filter(None, map(REPLAYS[arguments.replay], load(file))))
            faults = [fault for case in cases if (fault := fault_in(case, answer(case)))]
            total, failed = total + len(cases), failed + len(faults)
            if faults:
                print(f"{file}: {len(faults)} of {len(cases)} fail", *faults[: arguments.show], sep="\n    ")
    print(f"{total - failed} of {total} pass")
    return bool(failed or not total)


if __name__ == "__main__":
    raise SystemExit(main())
