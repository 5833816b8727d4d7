"""Running a stateful model for several steps, with no SandBox."""

from nnloop.device import CompileOptions, RunControl
from nnloop.device.cpu import CpuDevice
from nnloop.device.lowering import specialize
from nnloop.protocol import Model
from support.litert import assert_close, assert_matches_litert, litert, run_litert


def load(specialised, mode="never", custom=None):
    device = CpuDevice()
    return device.load(device.compile(specialised, CompileOptions(compile=mode)), custom or {})


def run_steps(model, steps, mode="never"):
    """The outputs of each step, whose inputs all have the same shapes."""
    specialised = specialize(model, steps[0])
    main, executable = specialised.main, load(specialised, mode)
    state = [main.tensors[each.initial].value for each in main.state]
    for inputs in steps:
        results, _ = executable.run([*inputs, *state], RunControl())
        state = results[len(main.outputs) :]
        yield results[: len(main.outputs)]


def assert_steps_match_litert(content, steps, tolerance=1e-5):
    """Compare the reference and the kernels with LiteRT over consecutive steps; give LiteRT's outputs."""
    assert_matches_litert(content, steps[0], tolerance)
    interpreter = litert(content)
    expected = [run_litert(interpreter, inputs) for inputs in steps]
    for mode in ("never", "always"):
        for step, outputs in enumerate(run_steps(Model.from_tflite(content), steps, mode)):
            for index, (actual, wanted) in enumerate(zip(outputs, expected[step], strict=True)):
                assert_close(actual, wanted, tolerance, f"output {index} of step {step} with compile={mode!r}")
    return expected
