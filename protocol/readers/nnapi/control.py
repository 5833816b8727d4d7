"""IF and WHILE. That operands agree across a subgraph's boundary is checked when the model is specialised."""

from ...operations.control import If, While
from ...status import require
from .call import Call, reads
from .operands import ANY_TENSOR, BOOL8, OPTIONAL, SUBGRAPH, Type

_VALUE = ANY_TENSOR | Type.FLOAT32 | Type.FLOAT16 | Type.INT32 | Type.UINT32 | Type.BOOL


@reads("IF")
def _if(op: Call) -> None:
    require(op.outputs, "expected at least 1 output, got 0")
    op.expect(BOOL8, SUBGRAPH, SUBGRAPH, *[_VALUE | OPTIONAL] * (len(op) - 3), outputs=[_VALUE] * len(op.outputs))
    require(op[0].tensor.admits((1,)), f"the condition must have shape [1], got {op[0].tensor.describe()}")
    op.emit(If, op[0], *op.inputs[3:], then_subgraph=int(op[1].tensor.value), else_subgraph=int(op[2].tensor.value))


@reads("WHILE")
def _while(op: Call) -> None:
    carried = len(op.outputs)
    require(0 < carried <= len(op) - 2, f"expected 1 to {max(len(op) - 2, 1)} outputs, got {carried}")
    others = [_VALUE | OPTIONAL] * (len(op) - 2 - carried)
    op.expect(SUBGRAPH, SUBGRAPH, *[_VALUE] * carried, *others, outputs=[_VALUE] * carried)
    op.emit(While, *op.inputs[2:], condition_subgraph=int(op[0].tensor.value), body_subgraph=int(op[1].tensor.value))
