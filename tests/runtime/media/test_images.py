import numpy as np
import pytest
from PIL import Image

from nnloop.protocol import NNLoopError
from nnloop.protocol.results import TensorInfo
from nnloop.runtime.media.images import ImageOptions, load_image
from nnloop.runtime.media.metadata import Normalization
from support.pictures import COLOUR_FORMS, FORMS

ROWS, COLUMNS = np.mgrid[:24, :32]
PIXELS = np.stack([ROWS * 10, COLUMNS * 8, 255 - ROWS * 4 - COLUMNS * 4], axis=-1).astype(np.uint8)
BYTES = TensorInfo("image", "uint8", (1, 24, 32, 3))


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "picture.png")
    return tmp_path / "picture.png"


def load(path, tensor=BYTES, stated=None, **options):
    return load_image(path, tensor, ImageOptions(**options), stated).array


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_pixels(name, tmp_path):
    original = Image.fromarray(PIXELS)
    FORMS[name](original, tmp_path / name)
    expected = PIXELS if name in COLOUR_FORMS else np.asarray(original.convert("L").convert("RGB"))
    assert np.abs(load(tmp_path / name)[0].astype(int) - expected).mean() < 4


def test_transparent_pixels_are_white_unless_the_model_takes_alpha(tmp_path):
    Image.new("RGBA", (32, 24), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (load(tmp_path / "clear.png") == 255).all()
    assert load(tmp_path / "clear.png", TensorInfo("x", "uint8", (1, 24, 32, 4)))[0, 0, 0].tolist() == [9, 9, 9, 0]


GREY = np.asarray(Image.fromarray(PIXELS).convert("L"))


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((1, 3, 24, 32), PIXELS.transpose(2, 0, 1)[None]),
        ((-1, -1, -1, 3), PIXELS[None]),
        ((2, 24, 32, 3), np.stack([PIXELS] * 2)),
        ((24, 32, 3), PIXELS),
        ((1, 24, 32, 1), GREY[None, :, :, None]),
        ((1, 1, 24, 32), GREY[None, None]),
        ((1, 24, 32), GREY[None]),
        ((-1, 24, 32), GREY[None]),
        ((24, 32), GREY),
        ((1, 64), np.asarray(Image.fromarray(GREY).resize((8, 8), Image.Resampling.BILINEAR)).reshape(1, 64)),
    ],
)
def test_layouts(picture, shape, expected):
    np.testing.assert_array_equal(load(picture, TensorInfo("x", "uint8", shape)), expected, strict=True)


def test_crop_pad_and_bgr(picture):
    np.testing.assert_array_equal(load(picture, TensorInfo("x", "uint8", (24, 24, 3)), resize="crop"), PIXELS[:, 4:28])
    padded = load(picture, TensorInfo("x", "uint8", (32, 32, 3)), resize="pad")
    np.testing.assert_array_equal(padded, np.pad(PIXELS, ((4, 4), (0, 0), (0, 0))))
    np.testing.assert_array_equal(load(picture, bgr=True)[0], PIXELS[..., ::-1])


def test_the_range_comes_from_the_user_before_the_metadata(picture):
    floats, stated = TensorInfo("x", "float32", (24, 32, 3)), Normalization((127.5,), (127.5,))
    np.testing.assert_allclose(load(picture, floats, stated), PIXELS / 127.5 - 1, atol=1e-6)
    asked = Normalization((1, 2, 3), (2, 4, 8))
    np.testing.assert_allclose(load(picture, floats, stated, normalization=asked), (PIXELS - [1, 2, 3]) / [2, 4, 8])


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "offset"),
    [("uint8", 1 / 128, 128, 0), ("uint8", 2 / 255, 127, 0), ("int8", 1 / 255, -128, -128), ("int8", 1, -128, -128),
     ("int8", 2 / 255, -1, -128), ("int32", 0, 0, 0)],
)  # fmt: skip
def test_a_quantisation_that_spans_a_usual_range_settles_it(picture, dtype, scale, zero_point, offset):
    array = load(picture, TensorInfo("x", dtype, (24, 32, 3), scale, zero_point))
    np.testing.assert_array_equal(array, (PIXELS.astype(int) + offset).astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"),
    [("float32", 0, 0), ("int8", 0.0186, -14), ("uint8", 0.0186, 114), ("int16", 2**-15, 0)],
)
def test_an_unknown_range_is_asked_for(picture, dtype, scale, zero_point):
    with pytest.raises(NNLoopError, match="--range"):
        load(picture, TensorInfo("x", dtype, (24, 32, 3), scale, zero_point))


def test_mistakes(picture):
    with pytest.raises(NNLoopError, match=r"int8\[1, 640\], which is not the shape of an image"):
        load(picture, TensorInfo("x", "int8", (1, 640)))
    picture.write_bytes(picture.read_bytes()[:60])
    with pytest.raises(NNLoopError, match="cannot be decoded"):
        load(picture)
    picture.write_text("words")
    with pytest.raises(NNLoopError, match="is not an image"):
        load(picture)


def test_a_colour_profile_that_cannot_be_used_is_passed_over(tmp_path):
    Image.fromarray(PIXELS).convert("CMYK").save(tmp_path / "print.tiff", icc_profile=b"damaged")
    array, steps = load_image(tmp_path / "print.tiff", BYTES, ImageOptions())
    np.testing.assert_array_equal(array[0], PIXELS)
    assert "unusable colour profile ignored" in steps
