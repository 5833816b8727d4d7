"""NNAPI's operations that select elements by index, key or order."""

from ...operations import lookup
from .call import Call, reads
from .operands import F32, FLOAT, I32, INT, OPTIONAL, QU8, QUANT8, SAME


@reads("GATHER")
def _gather(op: Call) -> None:
    op.expect(FLOAT | QUANT8 | I32, INT, I32)
    op.keeps_quantization()
    op.emit(lookup.Gather, op[0], op[2], axis=op[1])


@reads("EMBEDDING_LOOKUP")
def _embedding_lookup(op: Call) -> None:
    op.expect(I32, FLOAT | QUANT8 | I32, main=1)
    op.keeps_quantization(1)
    op.emit(lookup.EmbeddingLookup, *op.inputs)


@reads("HASHTABLE_LOOKUP")
def _hashtable_lookup(op: Call) -> None:
    op.expect(I32, I32, F32 | I32 | QU8, outputs=[SAME, QU8], main=2)
    op.keeps_quantization(2)
    op.emit(lookup.HashtableLookup, *op.inputs)


@reads("TOPK_V2")
def _top_k(op: Call) -> None:
    op.expect(FLOAT | QUANT8 | I32, INT, outputs=[SAME, I32])
    op.keeps_quantization()
    op.emit(lookup.TopKV2, op[0], k=op[1], last_wins=True)


@reads("LSH_PROJECTION")
def _lsh_projection(op: Call) -> None:
    op.expect(FLOAT, FLOAT | I32 | QU8, SAME | OPTIONAL, INT, outputs=[I32])
    op.emit(lookup.LshProjection, *op.inputs[:3], mode=op[3])


@reads("RANDOM_MULTINOMIAL")
def _random_multinomial(op: Call) -> None:
    op.expect(FLOAT, INT, I32, outputs=[I32])
    op.emit(lookup.RandomMultinomial, op[0], samples=op[1], seeds=op[2])
