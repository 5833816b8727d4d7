import numpy as np
import pytest

from nnloop.protocol import NNLoopError
from nnloop.protocol.results import TensorInfo
from nnloop.runtime.media.findings import interpret
from nnloop.runtime.media.labels import Labels

LABELS = Labels("pets.txt", dict(enumerate(["cat", "dog", "fish"])))


def findings(*outputs, labels=LABELS, scale=0.0):
    arrays = [np.asarray(output) for output in outputs]
    return interpret(arrays, [TensorInfo("y", a.dtype, a.shape, scale) for a in arrays], labels, None, 0.4)


def test_quantised_scores_are_ranked_as_real_numbers():
    (output,) = findings(np.array([[64, 192, 0]], np.uint8), scale=1 / 256).outputs
    assert [(each.label, each.score) for each in output.classes] == [("dog", 0.75), ("cat", 0.25), ("fish", 0)]


def test_without_labels_only_probabilities_are_classes():
    assert findings([[0.2, 0.8]], labels=None).outputs[0].classes[0].index == 1
    (output,) = findings([[-1.0, 5.0, 2.0]], labels=None).outputs
    assert (output.classes, output.min, output.mean, output.max, output.argmax) == (None, -1, 2, 5, 1)


@pytest.mark.parametrize("order", ["boxes classes scores count", "scores boxes count classes"])
def test_detections_in_either_exporters_order(order):
    parts = {"boxes": np.arange(16.0).reshape(1, 4, 4), "classes": [[1.0, 0, 2, 2]], "scores": [[0.9, 0.5, 0.1, 0.8]]}
    found = findings(*({**parts, "count": [3.0]}[name] for name in order.split())).detections
    assert [(each.label, each.score, each.box[0]) for each in found] == [("dog", 0.9, 0), ("cat", 0.5, 4)]


def test_a_segmentation_gives_each_classs_share():
    (output,) = findings(np.eye(3)[[[[1, 1], [1, 2]]]]).outputs
    assert [(each.label, each.score) for each in output.segments] == [("dog", 0.75), ("fish", 0.25)]


def test_labels_that_fit_no_output_are_reported():
    with pytest.raises(NNLoopError, match=r"pets.txt has 3 labels, but .* has 4 classes; .* --label-offset=1"):
        findings([[0.1, 0.2, 0.3, 0.4]])
    assert findings([[0.1, 0.2, 0.3, 0.4]], labels=LABELS.shifted(1)).outputs[0].classes[0].label == "fish"
