"""Seeded operands for convolutions and matrix products, in each of their forms."""

from typing import NamedTuple

import numpy as np

from .litert import Constant, Input, Output, Quantization, random_array, random_quantization

AWKWARD_CHANNELS = (1, 3, 8, 17, 33)


class Form(NamedTuple):
    data: str
    weights: str
    bias: str
    per_channel: bool = False
    output: str = ""

    @property
    def tolerance(self):
        """Hybrid sums are integers, so even their floats can agree bit for bit."""
        return 1e-5 if self.weights == "float32" else 0


FORMS = {
    "float32": Form("float32", "float32", "float32"),
    "uint8": Form("uint8", "uint8", "int32"),
    "int8": Form("int8", "int8", "int32"),
    "int8-per-channel": Form("int8", "int8", "int32", per_channel=True),
    "int16": Form("int16", "int8", "int64", per_channel=True),
    "int16-int32-bias": Form("int16", "int8", "int32", per_channel=True),
    "hybrid": Form("float32", "int8", "float32"),
    "hybrid-per-channel": Form("float32", "int8", "float32", per_channel=True),
}


def weighted_operands(rng, form, data_shape, weights_shape, channel_axis, terms):
    """Data, weights, bias and output, scaled so that few outputs saturate when `terms` products are summed.

    One case in four has power-of-two scales, for rounding ties, and one in four a multiplier above 1.
    """
    channels = weights_shape[channel_axis]
    data, weights = random_array(rng, form.data, data_shape), random_array(rng, form.weights, weights_shape)
    if form.weights == "float32":
        return Input(data), Constant(weights), Constant(random_array(rng, form.bias, channels)), Output("float32")

    style = rng.choice(["ties", "small sums", "plain", "plain"])
    rounded = (lambda value: 2.0 ** np.round(np.log2(value))) if style == "ties" else np.float32
    scales = rounded(rng.uniform(0.5, 2, channels if form.per_channel else 1) / 128)
    zero_point = int(rng.integers(100, 156)) if form.weights == "uint8" else 0
    axis = channel_axis % len(weights_shape) if len(scales) > 1 else None
    weights_quantization = Quantization(scales, zero_point, axis)
    if form.weights == "int8":
        weights = np.maximum(weights, -127)
    if form.data == "float32":
        bias = Constant(random_array(rng, form.bias, channels))
        return Input(data + np.float32(rng.normal())), Constant(weights, weights_quantization), bias, Output("float32")

    output_type = form.output or form.data
    given, wanted = random_quantization(rng, form.data), random_quantization(rng, output_type)
    input_scale = rounded(given.scales[0])
    spread = 2.0 ** (8 * (data.itemsize + weights.itemsize) - 4) * np.sqrt(terms)
    if style in ("ties", "small sums"):
        info = np.iinfo(data.dtype)
        data = np.clip(given.zero_points[0] + rng.integers(-3, 4, data_shape), info.min, info.max).astype(data.dtype)
        weights = (zero_point + rng.integers(-2, 3, weights_shape)).astype(weights.dtype)
        spread = 3 * np.sqrt(terms)
        multiplier = 2.0 ** rng.integers(-3, 0) if style == "ties" else rng.uniform(1, 6)
    else:
        multiplier = 2.0 ** (8 * np.dtype(output_type).itemsize - 3) / spread
    output_scale = rounded(input_scale / 128 / multiplier)
    bias = (rng.standard_normal(channels) * spread).astype(form.bias)
    return (
        Input(data, Quantization(input_scale, given.zero_points)),
        Constant(weights, weights_quantization),
        Constant(bias, Quantization(input_scale * scales, 0, None if axis is None else 0)),
        Output(output_type, Quantization(output_scale, wanted.zero_points)),
    )
