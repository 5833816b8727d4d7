"""A picture as a model's input: decoded, resized, laid out, normalised and quantised."""

import io
import math
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from attrs import frozen
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from ...protocol.graph import UNKNOWN, Array
from ...protocol.results import TensorInfo
from ...protocol.status import invalid, require
from .metadata import Normalization
from .values import Loaded, MissingOption, describe, is_quantized, to_stored, usual_shape

Resize = Literal["stretch", "crop", "pad"]

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127), (-0.5, 0.5))
_UNCHANGED = Normalization((0,), (1,))


@frozen
class ImageOptions:
    normalization: Normalization | None = None
    """The user's, which overrides the model's."""
    resize: Resize = "stretch"
    bgr: bool = False


class _Layout(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False


def _layout(tensor: TensorInfo) -> _Layout:
    # For an unknown height or width a file suggests 1, which is no use: the picture keeps its own.
    sizes = zip(tensor.shape_signature, usual_shape(tensor), strict=False)
    match [size if usual == 1 else usual for size, usual in sizes]:
        case [_, height, width, channels] | [height, width, channels] if channels in _MODES and height != 1:
            return _Layout(height, width, channels)
        case [_, channels, height, width] | [channels, height, width] if channels in _MODES:
            return _Layout(height, width, channels, channels_first=True)
        case [-1, height, width]:
            return _Layout(height, width, 1, channels_first=True)
        case [1 | -1, size] | [size] if size > 1 and math.isqrt(size) ** 2 == size:
            return _Layout(math.isqrt(size), math.isqrt(size), 1)
        case [height, width] if height > 1 and width > 1:
            return _Layout(height, width, 1)
    raise invalid(f"input {tensor.name!r} is {describe(tensor)}, which is not the shape of an image")


def _decode(path: Path, steps: list[str]) -> Image.Image:
    with path.open("rb") as file:
        try:
            image = Image.open(file)
            image.load()
            steps.append(f"{image.width}x{image.height} {image.mode} {image.format}")
            if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
                steps.append("turned upright")
                image = ImageOps.exif_transpose(image)
        except UnidentifiedImageError:
            raise invalid(f"{path} is not an image, nor named .npy, .npz, .bin or .wav") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise invalid(f"{path} cannot be decoded: {error}") from None
    return image


def _convert(image: Image.Image, mode: str, steps: list[str]) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255 and not scale them
        white = 1 if image.mode == "F" else 65535
        levels = np.asarray(image) / white
        require(levels.min() >= 0 and levels.max() <= 1, f"the image has values outside 0..{white}; give it as .npy")
        image = Image.fromarray(np.rint(levels * 255).astype(np.uint8))
        steps.append("reduced to 8 bits")
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            image = (
                ImageCms.profileToProfile(image, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB")
                or image
            )
        except ImageCms.PyCMSError:
            steps.append("unusable colour profile ignored")
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        steps.append("laid on white")
    if image.mode != mode:
        steps.append(f"made {'grey' if mode == 'L' else mode}")
    return image.convert("RGB").convert(mode) if image.mode == "LAB" else image.convert(mode)


def _resize(image: Image.Image, layout: _Layout, how: Resize, steps: list[str]) -> Image.Image:
    size = (
        image.width if layout.width == UNKNOWN else layout.width,
        image.height if layout.height == UNKNOWN else layout.height,
    )
    if size == image.size:
        return image
    verb, resize = {
        "stretch": ("stretched", Image.Image.resize),
        "crop": ("scaled and cropped", ImageOps.fit),
        "pad": ("scaled and padded", ImageOps.pad),
    }[how]
    steps.append(f"{verb} to {size[0]}x{size[1]}")
    return resize(image, size, Image.Resampling.BILINEAR)


def _implied_range(tensor: TensorInfo) -> tuple[float, float] | None:
    """The usual range of pixels that an 8-bit input's quantisation spans, if it spans one."""
    if not is_quantized(tensor) or tensor.dtype.itemsize != 1:
        return None
    limits = np.iinfo(tensor.dtype)
    spanned = (np.array([limits.min, limits.max]) - tensor.zero_point) * tensor.scale
    return next(
        (usual for usual in _USUAL_RANGES if np.allclose(spanned, usual, rtol=0, atol=2.5 * tensor.scale)), None
    )


def _normalise(pixels: Array, tensor: TensorInfo, normalization: Normalization, origin: str) -> Loaded:
    for values in (normalization.mean, normalization.std):
        count, channels = len(values), pixels.shape[-1]
        require(count in (1, channels), f"{count} values of mean or std do not fit {channels} channels")
    real = (pixels - np.array(normalization.mean)) / np.array(normalization.std)
    stored, steps = to_stored(real, tensor)
    return Loaded(stored, [f"normalised {normalization}{origin}", *steps])


def _store(pixels: Array, tensor: TensorInfo, asked: Normalization | None, stated: Normalization | None) -> Loaded:
    """Find the range that the model wants: from the user, the metadata or the quantisation, in that order."""
    if asked:
        return _normalise(pixels, tensor, asked, "")
    implied = _implied_range(tensor)
    # Such a model was made for the pixels' own bytes, which normalising and quantising would only move by rounding.
    if tensor.dtype == np.uint8:
        takes_bytes = implied is not None or not tensor.scale or stated == _UNCHANGED
    else:
        takes_bytes = tensor.dtype.kind in "iu" and tensor.dtype.itemsize > 1 and not tensor.scale
    if takes_bytes:
        return Loaded(pixels.astype(tensor.dtype), ["pixel bytes as they are"])
    if stated and not (implied and stated == _UNCHANGED):
        return _normalise(pixels, tensor, stated, " as the model's metadata says")
    if implied:
        stored, steps = _normalise(pixels, tensor, Normalization.to_range(*implied), " as the quantisation implies")
        if math.isclose(tensor.scale * 255, implied[1] - implied[0], rel_tol=1e-4):
            stored = (pixels ^ 0x80).view(np.int8)  # one level for each of a pixel's: -1..1 would make every one a tie
        return Loaded(stored, steps)
    raise MissingOption(
        f"the model does not say what range of pixels input {tensor.name!r} wants:"
        " give --range=0,1, --range=-1,1 or --range=0,255, or --mean and --std"
    )


def load_image(path: Path, tensor: TensorInfo, options: ImageOptions, stated: Normalization | None = None) -> Loaded:
    """`stated` is the normalisation in the model's metadata."""
    steps: list[str] = []
    image = _decode(path, steps)
    layout = _layout(tensor)
    image = _resize(_convert(image, _MODES[layout.channels], steps), layout, options.resize, steps)
    pixels = np.atleast_3d(np.asarray(image))
    if options.bgr and layout.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: layout.channels]]
        steps.append("BGR")
    array, storing = _store(pixels, tensor, options.normalization, stated)
    if layout.channels_first:
        array = array.transpose(2, 0, 1)
    if len(tensor.shape) == 4:
        steps.append("NCHW" if layout.channels_first else "NHWC")
        batch = usual_shape(tensor)[0]
        storing += [f"repeated {batch} times"] * (batch > 1)
        array = np.stack([array] * batch)
    elif len(tensor.shape) < 3:
        array = array.reshape(usual_shape(tensor))
    return Loaded(np.ascontiguousarray(array), steps + storing)
