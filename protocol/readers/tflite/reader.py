"""From a .tflite file to a `Model`."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import tflite
from attrs import evolve

from ...graph import OMITTED, Model, Operation, Signature
from ...graph.validation import validate
from ...limits import MAX_OPERATIONS, MAX_SUBGRAPHS, MAX_TENSORS, within
from ...status import NNLoopError, invalid, require
from .file import File, decoding, indexes
from .registry import ANY_CUSTOM, BUILTINS, CUSTOMS, REWRITES, Entry
from .source import ModelDraft, SourceOperator, SubgraphDraft, unshaped
from .tensors import DTYPES, TYPE_NAMES, read_tensor

_BUILTIN_NAMES = {code: name for name, code in vars(tflite.BuiltinOperator).items() if name.isupper()}
_COMPILED_FOR = {"ethos-u": "by Vela for an Ethos-U", "edgetpu-custom-op": "for the Edge TPU"}


class _OperatorCode(NamedTuple):
    name: str
    is_custom: bool

    @property
    def entry(self) -> Entry | None:
        return CUSTOMS.get(self.name, CUSTOMS.get(ANY_CUSTOM)) if self.is_custom else BUILTINS.get(self.name)


def read_tflite(content: bytes, signature: str | None = None) -> Model:
    """Read and validate a model. It runs the named signature, or else its first subgraph."""
    with decoding("its tables"):
        file = File(content)
        root = file.root
        within(root.SubgraphsLength(), MAX_SUBGRAPHS, "the number of subgraphs")
        tables = file.tables(root.Subgraphs, root.SubgraphsLength())
        require(tables, "expected a .tflite model with a subgraph, got none")
        within(sum(table.TensorsLength() for table in tables), MAX_TENSORS, "the number of tensors")
        within(sum(table.OperatorsLength() for table in tables), MAX_OPERATIONS, "the number of operations")
        codes = [_operator_code(file, table) for table in file.tables(root.OperatorCodes, root.OperatorCodesLength())]
        operators = [_operators(file, table, codes) for table in tables]
        _refuse_unsupported(operators)
        subgraphs = [_subgraph(file, *parts) for parts in zip(tables, operators, strict=True)]
        signatures = _signatures(file, subgraphs)
    if signature is not None and signature not in signatures:
        raise invalid(f"expected one of the model's signatures {list(signatures)}, got {signature!r}")
    draft = ModelDraft(subgraphs, 0 if signature is None else signatures[signature].subgraph)
    for rewrite in REWRITES:
        rewrite(draft)
    model = Model(tuple(subgraph.finish() for subgraph in draft.subgraphs), draft.entry, signatures, format="tflite")
    validate(model)
    return model


def _operator_code(file: File, table: Any) -> _OperatorCode:
    # Codes outgrew their first, 8-bit field; older files have only that one.
    code = max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    if code == tflite.BuiltinOperator.CUSTOM:
        return _OperatorCode(file.text(table.CustomCode()), True)
    return _OperatorCode(_BUILTIN_NAMES.get(code, f"builtin {code}"), False)


def _operators(file: File, subgraph: Any, codes: list[_OperatorCode]) -> list[tuple[_OperatorCode, Any]]:
    tables = file.tables(subgraph.Operators, subgraph.OperatorsLength())
    chosen = indexes([table.OpcodeIndex() for table in tables], len(codes), "operator code")
    return [(codes[index], table) for index, table in zip(chosen, tables, strict=True)]


def _refuse_unsupported(operators: list[list[tuple[_OperatorCode, Any]]]) -> None:
    """Refuse a model with an unknown builtin, naming its unknown custom operators too, to save the user a round."""
    places: defaultdict[_OperatorCode, list[str]] = defaultdict(list)
    for subgraph, listed in enumerate(operators):
        for index, (code, _) in enumerate(listed):
            if code.name not in (CUSTOMS if code.is_custom else BUILTINS):
                places[code].append(f"{index} of subgraph {subgraph}" if subgraph else str(index))
    for code in places:
        if code.is_custom and code.name in _COMPILED_FOR:
            raise invalid(
                f"this model is already compiled {_COMPILED_FOR[code.name]} (operation {places[code][0]} is "
                f"{code.name!r}), and only that hardware can run it; bring the original .tflite file"
            )
    if any(code.entry is None for code in places):
        listing = "; ".join(
            f"{f'custom operator {code.name!r}' if code.is_custom else code.name} (operation {', '.join(where)})"
            for code, where in places.items()
        )
        raise invalid(f"unsupported operators: {listing}")


def _subgraph(file: File, table: Any, operators: list[tuple[_OperatorCode, Any]]) -> SubgraphDraft:
    count = table.TensorsLength()
    inputs, outputs = (
        indexes(file.numbers(vector), count, "tensor") for vector in (table.InputsAsNumpy(), table.OutputsAsNumpy())
    )
    draft = SubgraphDraft([], list(inputs), list(outputs), file.text(table.Name()), set())
    given = set(inputs)
    for index, tensor in enumerate(file.tables(table.Tensors, count)):
        try:
            code = tensor.Type()
            require(code in DTYPES, f"the type {TYPE_NAMES.get(code, code)} is not supported")
            draft.add(read_tensor(file, tensor, index in given))
        except NNLoopError as error:
            raise NNLoopError(error.status, f"tensor {index} ({file.text(tensor.Name())!r}): {error.message}") from None
        if tensor.IsVariable():
            draft.variables.add(index)
    _settle_roles(draft, given, [file.numbers(operator.OutputsAsNumpy()) for _, operator in operators])
    for index, (code, operator) in enumerate(operators):
        draft.operations.extend(_operations(file, draft, index, code, operator))
    return draft


def _settle_roles(draft: SubgraphDraft, inputs: set[int], outputs: list[list[int]]) -> None:
    """Make constants of empty tensors, which have no bytes to show it, and forget shapes that were left blank."""
    written = {index for listed in outputs for index in listed}
    for index, tensor in enumerate(draft.tensors):
        if tensor.is_constant or index in inputs or index in draft.variables:
            continue
        if index not in written and tensor.is_static and tensor.size == 0:
            draft.tensors[index] = evolve(tensor, data=np.zeros(tensor.shape, tensor.dtype))
        elif index in written and not tensor.shape:
            draft.tensors[index] = unshaped(tensor, tensor.name)


def _operations(file: File, draft: SubgraphDraft, index: int, code: _OperatorCode, table: Any) -> list[Operation]:
    entry, count = code.entry, len(draft.tensors)
    assert entry is not None
    try:
        with decoding("its operands or options"):
            inputs = indexes(file.numbers(table.InputsAsNumpy()), count, "tensor", lowest=OMITTED)
            outputs = indexes(file.numbers(table.OutputsAsNumpy()), count, "tensor")
            made = entry(SourceOperator(code.name, index, inputs, outputs, draft, table, file))
    except NNLoopError as error:
        raise NNLoopError(error.status, f"operation {index} ({code.name}): {error.message}") from None
    return [made] if isinstance(made, Operation) else list(made)


def _signatures(file: File, subgraphs: list[SubgraphDraft]) -> dict[str, Signature]:
    def named(accessor: Any, count: int, among: list[int]) -> dict[str, int]:
        tensors = {file.text(table.Name()): table.TensorIndex() for table in file.tables(accessor, count)}
        file.charge(len(among))
        strays = set(tensors.values()).difference(among)
        require(not strays, f"expected a signature to name its subgraph's inputs and outputs, got tensors {strays}")
        return tensors

    signatures = {}
    for table in file.tables(file.root.SignatureDefs, file.root.SignatureDefsLength()):
        (index,) = indexes([table.SubgraphIndex()], len(subgraphs), "subgraph")
        signatures[file.text(table.SignatureKey())] = Signature(
            index,
            named(table.Inputs, table.InputsLength(), subgraphs[index].inputs),
            named(table.Outputs, table.OutputsLength(), subgraphs[index].outputs),
        )
    return signatures
