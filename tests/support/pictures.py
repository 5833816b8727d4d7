"""One picture, saved as cameras and editors save them."""

import numpy as np
from PIL import ExifTags, Image


def _sideways(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=95)


def _sixteen_bits(image, path):
    Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257).save(path)


def _converted(mode):
    return lambda image, path: image.convert(mode).save(path, quality=95)


COLOUR_FORMS = {
    "plain.bmp": _converted("RGB"),
    "camera.JPG": _converted("RGB"),
    "sideways.jpg": _sideways,
    "print.jpg": _converted("CMYK"),
    "print.tiff": lambda image, path: image.convert("CMYK").save(path),
    "alpha.png": _converted("RGBA"),
    "palette.png": lambda image, path: image.quantize().save(path),
    "palette.gif": lambda image, path: image.quantize().save(path),
    "web.webp": _converted("RGB"),
}
GREY_FORMS = {"grey.jpg": _converted("L"), "grey-alpha.png": _converted("LA"), "grey-16-bit.png": _sixteen_bits}
FORMS = COLOUR_FORMS | GREY_FORMS
