import wave

import numpy as np
import pytest
import soundfile

from nnloop.protocol import NNLoopError
from nnloop.protocol.results import TensorInfo
from nnloop.runtime.media.images import ImageOptions
from nnloop.runtime.media.inputs import InputLoader
from nnloop.runtime.media.metadata import Metadata

LEFT = TensorInfo("left:0", "float32", (1, 2, 3))
RIGHT = TensorInfo("right", "int8", (1, 4), 0.5, 10)
WAVEFORM = TensorInfo("sound", "float32", (1, 4000))
SIX = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
FOUR = np.array([[1, 2, 3, 4]], np.int8)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("six.npy", SIX)
    FOUR.tofile("four.bin")


def load(tensors, *arguments, **options):
    loader = InputLoader(tensors, Metadata(), ImageOptions(), **options)
    return [[each.array for each in loader.load(sources)] for sources in loader.requests(arguments)]


def check(arrays, *expected):
    for actual, wanted in zip(arrays, expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        "six.npy four.bin",
        "right=four.bin left:0=six.npy",
        "1=four.bin six.npy",
        "named.npz",
        "numbered.npz",
        "bare.npz",
    ],
)
def test_several_inputs(arguments):
    np.savez("named.npz", **{"right": FOUR, "left:0": SIX})
    np.savez("numbered.npz", output_0=FOUR, input_1=FOUR, input_0=SIX)
    np.savez("bare.npz", SIX, FOUR)
    (arrays,) = load([LEFT, RIGHT], *arguments.split())
    check(arrays, SIX, FOUR)


@pytest.mark.parametrize(
    "given", [SIX[0], SIX.ravel(), SIX.astype(">f4"), SIX.astype(float), SIX.astype(int), np.asfortranarray(SIX)]
)
def test_arrays_as_numpy_users_save_them(given):
    np.save("given.npy", given)
    check(load([LEFT], "given.npy")[0], SIX)


def test_floats_are_quantised():
    np.save("real.npy", [-0.25, 0.0, 1.3, 1000])
    check(load([RIGHT], "real.npy")[0], np.array([[9, 10, 13, 127]], np.int8))


def test_unknown_dimensions_follow_the_file():
    check(load([TensorInfo("x", "int8", (-1, 2))], "four.bin")[0], FOUR.reshape(2, 2))
    check(load([TensorInfo("x", "float32", (-1, -1, 2, 3))], "six.npy")[0], SIX[None])


def test_random_data_follows_the_seed():
    first, again, other = (load([LEFT, RIGHT], seed=seed)[0] for seed in (1, 1, 2))
    check(first, *again)
    assert not np.array_equal(first[0], other[0])
    check(load([LEFT, RIGHT], "six.npy", "random", seed=1)[0], SIX, first[1])


def test_a_folder_gives_a_request_for_each_file(tmp_path):
    (tmp_path / "many").mkdir()
    for name in ("b", "a", ".hidden"):
        np.save(f"many/{name}.npy", SIX + ord(name[0]))
    (tmp_path / "many/notes.txt").touch()
    first, second = load([LEFT, RIGHT], "many", "four.bin")
    check(first + second, SIX + ord("a"), FOUR, SIX + ord("b"), FOUR)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("six.npy", "inputs are 'left:0', 'right', but 1 given"),
        ("six.npy rite=four.bin", "no input 'rite'"),
        ("0=six.npy 0=six.npy", "given twice"),
        ("four.bin four.bin", "takes 24 bytes, but four.bin has 4"),
        ("turned.npy four.bin", r"must be float32\[1, 2, 3\], but turned.npy holds float32\[3, 2\]"),
        ("pixels.npy four.bin", r"holds uint8\[1, 2, 3\]"),
        ("six.npy large.npy", r"must be int8\[1, 4\], but large.npy holds int64"),
        ("pickled.npy four.bin", "not a numpy file of plain arrays"),
        ("other.npz", r"has no array named 'left:0' .* it has \['a', 'b'\]"),
    ],
)
def test_mistakes(arguments, message):
    np.save("turned.npy", SIX[0].T)
    np.save("pixels.npy", SIX.astype(np.uint8))
    np.save("large.npy", [1, 2, 3, 400])
    np.save("pickled.npy", np.array([{}]))
    np.savez("other.npz", a=SIX, b=FOUR)
    with pytest.raises(NNLoopError, match=message):
        load([LEFT, RIGHT], *arguments.split())


def tone(rate, seconds=0.5):
    return 0.5 * np.sin(2 * np.pi * 400 * np.arange(int(rate * seconds)) / rate)


def test_sixteen_bit_samples_are_divided_by_32768_and_padded():
    with wave.open("short.wav", "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.array([-32768, 16384, 1], "<i2").tobytes())
    check(load([WAVEFORM], "short.wav")[0], np.array([[-1, 0.5, 2**-15] + [0] * 3997], np.float32))


@pytest.mark.parametrize(
    ("rate", "channels", "subtype"),
    [(16000, 1, "FLOAT"), (44100, 2, "PCM_24"), (8000, 1, "PCM_U8"), (48000, 2, "PCM_16")],
)
def test_recordings_become_mono_at_the_models_rate(rate, channels, subtype):
    soundfile.write("tone.wav", np.stack([tone(rate)] * channels, axis=1), rate, subtype)
    ((array,),) = load([WAVEFORM], "tone.wav", sample_rate=16000)
    np.testing.assert_allclose(array[0], tone(16000, 0.25), atol=0.02)


def test_an_unknown_rate_and_a_model_of_features_are_not_guessed_at():
    soundfile.write("tone.wav", tone(44100), 44100)
    with pytest.raises(NNLoopError, match=r"44100 Hz .* --sample-rate"):
        load([WAVEFORM], "tone.wav")
    with pytest.raises(NNLoopError, match="not the shape of a waveform"):
        load([TensorInfo("x", "int8", (1, 49, 10, 1))], "tone.wav")
