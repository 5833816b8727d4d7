"""TensorFlow writes a dilated convolution as SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND.

The hardware has neither of the outer two, but Vela puts the convolution back together.
"""

from attrs import evolve

from ....protocol.graph import Operation, Subgraph
from ....protocol.operations.convolution import Conv2D, DepthwiseConv2D
from ....protocol.operations.movement import BatchToSpaceNd, SpaceToBatchNd
from ....protocol.operations.window import Padding


def dilated_convolutions(graph: Subgraph) -> dict[Operation, Operation]:
    """For each operation of such a trio, the one convolution that stands for all three."""
    writer = {tensor: operation for operation in graph.operations for tensor in operation.outputs}
    fused: dict[Operation, Operation] = {}
    for last in graph.operations:
        middle = writer.get(last.inputs[0]) if isinstance(last.kind, BatchToSpaceNd) else None
        if middle is None or not isinstance(middle.kind, Conv2D | DepthwiseConv2D):
            continue
        first = writer.get(middle.inputs[0])
        if first is None or not isinstance(first.kind, SpaceToBatchNd) or len(first.kind.block) != 2:
            continue
        kind = evolve(middle.kind, dilation=first.kind.block, padding=Padding.SAME)
        whole = evolve(middle, kind=kind, inputs=(first.inputs[0], *middle.inputs[1:]), outputs=last.outputs)
        fused |= dict.fromkeys((first, middle, last), whole)
    return fused
