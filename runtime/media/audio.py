"""A recording as the input of a model that takes a waveform."""

from pathlib import Path

import numpy as np
import soundfile

from ...protocol.graph import UNKNOWN, Array
from ...protocol.limits import MAX_TENSOR_BYTES, within
from ...protocol.results import TensorInfo
from ...protocol.status import invalid, require
from .values import Loaded, describe, to_stored

MIN_WAVEFORM = 2048
"""A shorter input is taken for features, such as a spectrogram, unless a sample rate is given for it."""

USUAL_RATE = 16_000


def _resample(samples: Array, count: int) -> Array:
    within(count * samples.itemsize, MAX_TENSOR_BYTES, "the resampled recording's size in bytes")
    return np.fft.irfft(np.fft.rfft(samples), count) * (count / len(samples))


def load_audio(path: Path, tensor: TensorInfo, model_rate: int | None) -> Loaded:
    """Mono samples in -1..1 at `model_rate`, cut or padded to the input's length."""
    shape = list(tensor.shape_signature)
    if len(shape) > 1 and shape[0] == UNKNOWN and any(size != 1 for size in shape[1:]):
        shape[0] = 1  # the batch
    lengths = [size for size in shape if size != 1]
    require(
        len(lengths) == 1 and (model_rate or not 0 <= lengths[0] < MIN_WAVEFORM),
        f"input {tensor.name!r} is {describe(tensor)}, which is not the shape of a waveform;"
        " if it takes features, such as MFCCs, give them as .npy",
    )
    with path.open("rb") as file:
        try:
            with soundfile.SoundFile(file) as sound:
                rate, total = sound.samplerate, sound.frames
                wanted = -1 if lengths[0] == UNKNOWN else -(-lengths[0] * rate // (model_rate or rate))
                frames = sound.read(wanted, always_2d=True)
        except soundfile.LibsndfileError as error:
            raise invalid(f"{path} cannot be decoded: {error.error_string}") from None
    require(len(frames), f"{path} holds no sound")
    require(
        model_rate or rate == USUAL_RATE,
        f"{path} is at {rate} Hz and the model does not say what it wants: give --sample-rate, often {USUAL_RATE}",
    )

    steps = [f"{total / rate:.2f} s at {rate} Hz"]
    samples = frames.mean(axis=1)
    if frames.shape[1] > 1:
        steps.append("mixed to mono")
    if model_rate and model_rate != rate:
        samples = _resample(samples, max(1, round(len(samples) * model_rate / rate)))
        steps.append(f"resampled to {model_rate} Hz")
    length = len(samples) if lengths[0] == UNKNOWN else lengths[0]
    if len(frames) < total or len(samples) != length:
        steps.append(f"{'padded with silence' if len(samples) < length else 'cut'} to {length:,} samples")
        samples = np.pad(samples[:length], (0, max(0, length - len(samples))))

    if tensor.dtype == np.int16 and not tensor.scale:
        samples = samples * 32768
        steps.append("16-bit samples")
    else:
        steps.append("samples in -1..1")
    stored, storing = to_stored(samples.reshape(shape), tensor)
    return Loaded(stored, steps + storing)
