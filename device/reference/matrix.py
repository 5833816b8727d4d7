"""Matrix products."""

import numpy as np

from ...protocol.graph import Array, Node
from ...protocol.operations.matrix import BatchMatmul, FullyConnected
from .registry import reference
from .weighted import weighted_sum


@reference(FullyConnected)
def _fully_connected(node: Node[FullyConnected], data: Array, weights: Array, bias: Array | None = None) -> Array:
    return weighted_sum(node, np.matmul, data.reshape(-1, weights.shape[1]), weights.T, bias)


@reference(BatchMatmul)
def _batch_matmul(node: Node[BatchMatmul], left: Array, right: Array) -> Array:
    left, right = left.mT if node.kind.transpose_left else left, right.mT if node.kind.transpose_right else right
    return weighted_sum(node, np.matmul, left, right, None, batch_axes=left.ndim - 1)
