"""What NNAPI says of its movement, lookup and detection operations, where no conformance vector shows it."""

import numpy as np
import pytest

from nnloop.protocol import NNLoopError
from support.nnapi import constant, given, omitted, result, run

X = np.arange(24, dtype=np.float32).reshape(1, 4, 2, 3)
INTS = result("TENSOR_INT32")
BYTES = given(np.zeros(2, np.uint8), scale=0.5)
SAME_BYTES, OTHER_BYTES = (result("TENSOR_QUANT8_ASYMM", scale=scale) for scale in (0.5, 0.25))


@pytest.mark.parametrize("nchw", [False, True])
def test_the_layout_flag_may_arrive_at_run_time(nchw):
    x = np.arange(64, dtype=np.float32).reshape(1, 4, 2, 8)
    (late,), (early,) = (run("DEPTH_TO_SPACE", [given(x), given(2), wrap(nchw)]) for wrap in (given, constant))
    assert late.shape == ((1, 1, 4, 16) if nchw else (1, 8, 4, 2))
    np.testing.assert_array_equal(late, early)


@pytest.mark.parametrize("absent", [omitted("TENSOR_INT32"), given([0]) | {"value": None}])
def test_optional_parameters_may_be_omitted_by_the_model_or_the_request(absent):
    np.testing.assert_array_equal(run("TRANSPOSE", [given(X), absent])[0], X.T)
    np.testing.assert_array_equal(run("SQUEEZE", [given(X), absent])[0], X[0], strict=True)


@pytest.mark.parametrize("declared", [[], [0], [1]])
def test_a_result_of_rank_0_has_shape_1(declared):
    output = [result(dimensions=declared)]
    assert run("SQUEEZE", [given([[7.0]]), omitted("TENSOR_INT32")], output)[0].tolist() == [7]
    assert run("STRIDED_SLICE", [given([5.0, 6.0]), [1], [2], [1], 0, 0, 1], output)[0].tolist() == [6]


def test_top_k_puts_the_last_of_equals_first():
    assert run("TOPK_V2", [given([3.0, 1.0, 3.0, 3.0]), 3], [result(), INTS])[1].tolist() == [3, 2, 0]


def test_multinomial_never_draws_a_logit_that_is_not_finite():
    logits = [[0.0, np.inf, np.nan, 0.0, -np.inf]]
    first, second = (run("RANDOM_MULTINOMIAL", [given(logits), 200, [1, 2]], [INTS])[0] for _ in range(2))
    assert set(first.ravel()) == {0, 3}
    np.testing.assert_array_equal(first, second)


def test_an_empty_bin_pools_to_zero():
    (pooled,) = run("ROI_POOLING", [given(-1 - X), [[2.0, 4.0, 2.0, 4.0]], [0], 1, 1, 1.0, 1.0, False])
    assert pooled.tolist() == [[[[0, 0, 0]]]]


@pytest.mark.parametrize(("limit", "count"), [(2, 2), (0, 4), (-1, 4)])
def test_proposals_without_a_positive_limit_are_unlimited(limit, count):
    scores, deltas = np.array([0.1, 0.4, 0.3, 0.2]).reshape(1, 2, 2, 1), np.zeros((1, 2, 2, 4))
    inputs = [given(scores), deltas, [[0.0, 0.0, 4.0, 4.0]], [[20.0, 20.0]], 8.0, 8.0, -1, limit, 0.5, 1.0, False]
    _, boxes, _ = run("GENERATE_PROPOSALS", inputs, [result(), result(), INTS])
    assert boxes.tolist() == [[8, 0, 12, 4], [0, 8, 4, 12], [8, 8, 12, 12], [0, 0, 4, 4]][:count]


def test_each_surviving_anchor_gives_its_best_classes():
    scores = [[[0.9, 0.25, 0.75], [0.0, 0.5, 0.125], [0.0, 0.625, 0.0], [0.9, 0.0625, 0.0]]]
    anchors = [[1.0, 1.0, 2.0, 2.0], [9.0, 9.0, 2.0, 2.0], [1.0, 1.5, 2.0, 1.0], [5.0, 5.0, 2.0, 2.0]]
    # The third anchor overlaps the first by just the threshold, and the last scores just the threshold.
    inputs = [given(scores), np.zeros((1, 4, 4)), anchors, *[1.0] * 4, False, 3, 3, 1, 0.0625, 0.5, True]
    best, boxes, labels, count = run("DETECTION_POSTPROCESSING", inputs, [result(), result(), INTS, INTS])
    assert best.tolist() == [[0.75, 0.25, 0.5, 0.125, 0, 0, 0, 0, 0]]
    assert labels.tolist() == [[2, 1, 1, 2, 0, 0, 0, 0, 0]]
    assert boxes[0, :4].tolist() == [[0, 0, 2, 2]] * 2 + [[8, 8, 10, 10]] * 2 and count.tolist() == [4]


def roi(box, image=0, samples=1):
    return [given(X), [box], [image], 2, 2, 1.0, 1.0, samples, samples, False]


@pytest.mark.parametrize(
    ("name", "inputs", "output", "message"),
    [
        ("CONCATENATION", [given(X), X, -1], result(), "cannot be negative"),
        ("CONCATENATION", [given(X), X.astype(np.float16), 0], result(), "must be TENSOR_FLOAT32"),
        ("CONCATENATION", [BYTES, 0], SAME_BYTES | {"scale": 1e-45}, "cannot rescale"),
        ("PACK", [-1, given(X), X], result(), "cannot be negative"),
        ("REVERSE", [given(X), [0, 1]], result(), r"must have shape \[1\]"),
        ("RESHAPE", [given(X[None]), [-1]], result(), "rank 4 or less"),
        ("RESHAPE", [BYTES, [-1]], OTHER_BYTES, "must keep the scale"),
        ("SPLIT", [given(X), 1, 2], result(), "expected 2 outputs, got 1"),
        ("SQUEEZE", [given(X), [1]], result(), "must have size 1"),
        ("STRIDED_SLICE", [given(X), [0], [1], [1], 0, 0, 0], result(), "must have 4 entries"),
        ("PAD", [given([1.0]), [1, 1]], result(), "must have shape"),
        ("PAD_V2", [BYTES, [[1, 1]], 256], SAME_BYTES, "256 does not fit uint8"),
        ("PAD_V2", [given([1.0]), [[1, 1]], 0], result(), "must be FLOAT32"),
        ("MIRROR_PAD", [given([1.0]), [[0, 0]], 2], result(), "mode must be"),
        ("CHANNEL_SHUFFLE", [given(X), 2, -1], result(), "do not form 2 groups"),
        ("SPACE_TO_DEPTH", [given(X), 4], result(), "does not divide"),
        ("FILL", [given([2]), 1.0], INTS, "must be TENSOR_FLOAT32"),
        ("GATHER", [given(X), 1, given([4])], result(), "index 4 is out of range"),
        ("ROI_ALIGN", roi([1.0, 0.0, 0.0, 1.0]), result(), "second corner"),
        ("ROI_ALIGN", roi([0.0, 0.0, 2.5, 1.0]), result(), "leaves an image"),
        ("ROI_ALIGN", roi([0.0, 0.0, 1.0, 1.0], image=1), result(), "image 1 is out of range"),
        ("ROI_ALIGN", roi([0.0, 0.0, 1.0, 1.0], samples=2**30), result(), "the limit is"),
    ],
)
def test_refusals(name, inputs, output, message):
    with pytest.raises(NNLoopError, match=rf"operation 0 \({name}\).*{message}"):
        run(name, inputs, [output])
