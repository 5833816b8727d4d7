"""A small typed writer of LLVM IR text, in which kernel generators read like the arithmetic that they emit.

Text, rather than llvmlite's object model, because it is several times quicker to emit and because two kernels are
the same exactly when their text is. No optimisation passes follow, so what is written here is what runs.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

_BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "float": 32, "double": 64, "ptr": 64}


class Type(NamedTuple):
    element: str
    lanes: int = 0
    """0 for a scalar."""

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    def vector(self, lanes: int) -> Type:
        return Type(self.element, lanes)

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _BITS[self.element]

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    @property
    def suffix(self) -> str:
        """How the name of an overloaded intrinsic spells this type."""
        element = "p0" if self.element == "ptr" else f"f{self.bits}" if self.is_float else self.element
        return f"v{self.lanes}{element}" if self.lanes else element


BIT, I8, I16, I32, I64, F32, F64, PTR, VOID = map(Type, (*_BITS, "void"))


def element_type(dtype: np.dtype[Any]) -> Type:
    return {4: F32, 8: F64}[dtype.itemsize] if dtype.kind == "f" else Type(f"i{8 * dtype.itemsize}")


def _literal(type: Type, number: Any) -> str:
    if type.is_float:
        exact = float(np.float32(number)) if type.bits == 32 else float(number)
        return f"0x{struct.pack('>d', exact).hex()}"
    return str(int(number))


class Value:
    """A scalar or vector. Integers are signed unless a method says otherwise; Python numbers mix in freely."""

    __slots__ = ("code", "text", "type")

    def __init__(self, code: Code, type: Type, text: str) -> None:
        self.code, self.type, self.text = code, type, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def _binary(self, for_integers: str, for_floats: str, other: Any, identity: int | None = None) -> Value:
        if not isinstance(other, Value) and other == identity and not self.type.is_float:
            return self
        opcode = for_floats if self.type.is_float else for_integers
        return self.code.emit(self.type, f"{opcode} {self}, {self.like(other).text}")

    def __add__(self, other: Any) -> Value:
        return self._binary("add", "fadd", other, 0)

    def __sub__(self, other: Any) -> Value:
        return self._binary("sub", "fsub", other, 0)

    def __mul__(self, other: Any) -> Value:
        return self._binary("mul", "fmul", other, 1)

    def __truediv__(self, other: Any) -> Value:
        """For integers, rounds toward zero."""
        return self._binary("sdiv", "fdiv", other, 1)

    def __floordiv__(self, other: Any) -> Value:
        """For integers that are not negative."""
        return self._binary("udiv", "", other, 1)

    def __mod__(self, other: Any) -> Value:
        return self._binary("urem", "", other)

    def __and__(self, other: Any) -> Value:
        return self._binary("and", "", other)

    def __or__(self, other: Any) -> Value:
        return self._binary("or", "", other, 0)

    def __xor__(self, other: Any) -> Value:
        return self._binary("xor", "", other, 0)

    def __lshift__(self, other: Any) -> Value:
        return self._binary("shl", "", other, 0)

    def __rshift__(self, other: Any) -> Value:
        return self._binary("ashr", "", other, 0)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> Value:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self.code.emit(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.type.is_float else self.maximum(-self)

    def _compare(self, for_integers: str, for_floats: str, other: Any) -> Value:
        opcode = f"fcmp {for_floats}" if self.type.is_float else f"icmp {for_integers}"
        return self.code.emit(BIT.vector(self.type.lanes), f"{opcode} {self}, {self.like(other).text}")

    def __lt__(self, other: Any) -> Value:
        return self._compare("slt", "olt", other)

    def __le__(self, other: Any) -> Value:
        return self._compare("sle", "ole", other)

    def __gt__(self, other: Any) -> Value:
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: Any) -> Value:
        return self._compare("sge", "oge", other)

    def is_below(self, limit: Any) -> Value:
        """Whether an integer is in 0 up to, but not including, the limit."""
        return self._compare("ult", "", limit)

    def equals(self, other: Any) -> Value:
        return self._compare("eq", "oeq", other)

    def differs(self, other: Any) -> Value:
        return self._compare("ne", "une", other)

    def select(self, if_true: Any, if_false: Any) -> Value:
        """Choose by this condition. One of the two must be a Value."""
        model = if_true if isinstance(if_true, Value) else if_false
        return self.code.emit(model.type, f"select {self}, {model.like(if_true)}, {model.like(if_false)}")

    def minimum(self, other: Any, unsigned: bool = False) -> Value:
        """A NaN in `self` stays; one in `other` is passed over."""
        if self.type.is_float:
            return (self.like(other) < self).select(other, self)
        return self.intrinsic("umin" if unsigned else "smin", other)

    def maximum(self, other: Any, unsigned: bool = False) -> Value:
        if self.type.is_float:
            return (self.like(other) > self).select(other, self)
        return self.intrinsic("umax" if unsigned else "smax", other)

    def clamp(self, low: Any, high: Any) -> Value:
        raised = self if low == -np.inf else self.maximum(low)
        return raised if high == np.inf else raised.minimum(high)

    def multiply_add(self, factor: Any, addend: Any) -> Value:
        """Fused where the machine can."""
        return self.intrinsic("fmuladd", factor, addend)

    def intrinsic(self, name: str, *others: Any) -> Value:
        return self.code.call(self.type, f"llvm.{name}.{self.type.suffix}", self, *map(self.like, others))

    def reduce(self, name: str) -> Value:
        """Combine the lanes by one of LLVM's integer reductions."""
        return self.code.call(self.type.vector(0), f"llvm.vector.reduce.{name}.{self.type.suffix}", self)

    def convert(self, element: Type, unsigned: bool = False) -> Value:
        """Change each lane's type, keeping its value. Floats are truncated, and must fit."""
        source, target = self.type, element.vector(self.type.lanes)
        if source == target:
            return self
        if source.is_float != target.is_float:
            opcode = "fptosi" if source.is_float else "uitofp" if unsigned else "sitofp"
        elif target.bits < source.bits:
            opcode = "fptrunc" if source.is_float else "trunc"
        else:
            opcode = "fpext" if source.is_float else "zext" if unsigned else "sext"
        return self.code.emit(target, f"{opcode} {self} to {target}")

    def reinterpret(self, element: Type) -> Value:
        """The same bits as lanes of another type."""
        target = element.vector(self.type.lanes * self.type.bits // element.bits)
        return self if target == self.type else self.code.emit_once(target, f"bitcast {self} to {target}")

    def shuffle(self, lanes: Any, other: Value | None = None) -> Value:
        """Pick lanes from this vector followed by `other`; a negative index leaves a lane undefined."""
        lanes = list(lanes)
        if other is None and lanes == list(range(self.type.lanes)):
            return self
        mask = ", ".join("i32 poison" if lane < 0 else f"i32 {lane}" for lane in lanes)
        second = other or f"{self.type} poison"
        return self.code.emit(
            self.type.vector(len(lanes)), f"shufflevector {self}, {second}, <{len(lanes)} x i32> <{mask}>"
        )

    def join(self, other: Value) -> Value:
        return self.shuffle(range(2 * self.type.lanes), other)

    def opaque(self) -> Value:
        """The same value with every lane defined, whose making LLVM will not merge with its uses."""
        return self.code.emit(self.type, f"freeze {self}")

    def splat(self, lanes: int) -> Value:
        vector = self.type.vector(lanes)
        first = self.code.emit(vector, f"insertelement {vector} poison, {self}, i32 0")
        return self.code.emit(vector, f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer")

    def lane(self, index: int) -> Value:
        return self.code.emit(self.type.vector(0), f"extractelement {self}, i32 {index}")

    def with_lane(self, index: int, value: Value) -> Value:
        return self.code.emit(self.type, f"insertelement {self}, {value}, i32 {index}")


Index = int | Value
"""A count or offset that is known now, or at run time as an i64."""


class Pointer:
    """An address of elements. Constant offsets are kept aside until they can go into a load or store."""

    __slots__ = ("base", "element", "offset", "read_only")

    def __init__(self, base: Value, element: Type, offset: int = 0, read_only: bool = False) -> None:
        self.base, self.element, self.offset, self.read_only = base, element, offset, read_only

    def __add__(self, elements: Index) -> Pointer:
        if isinstance(elements, Value):
            base = self.base.code.emit(PTR, f"getelementptr {self.element}, {self.base}, {elements}")
            return Pointer(base, self.element, self.offset, self.read_only)
        return Pointer(self.base, self.element, self.offset + int(elements) * self.element.bits // 8, self.read_only)

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.base, element, self.offset, self.read_only)

    @property
    def address(self) -> Value:
        return (
            self.base.code.emit_once(PTR, f"getelementptr i8, {self.base}, i64 {self.offset}")
            if self.offset
            else self.base
        )

    def load(self, lanes: int = 0) -> Value:
        type = self.element.vector(lanes)
        hint = ", !invariant.load !{}" if self.read_only else ""
        return self.base.code.emit(type, f"load {type}, {self.address}, align 1{hint}")

    def store(self, value: Value) -> None:
        self.base.code.line(f"store {value}, {self.address}, align 1")

    def prefetch(self) -> None:
        """Into L2. Any address is safe."""
        code = self.base.code
        code.call(VOID, "llvm.prefetch.p0", self.address, *(code.constant(I32, flag) for flag in (0, 2, 1)))

    def gather(self, indexes: Value) -> Value:
        """One element for each lane of `indexes`."""
        code, lanes = self.base.code, indexes.type.lanes
        type = self.element.vector(lanes)
        addresses = code.emit(PTR.vector(lanes), f"getelementptr {self.element}, {self.address}, {indexes}")
        name = f"llvm.masked.gather.{type.suffix}.{addresses.type.suffix}"
        return code.call(type, name, addresses, code.constant(BIT.vector(lanes), 1), code.undefined(type))


class Loop:
    """Inside the body, read `values` and assign their next ones. Afterwards they are the final ones."""

    def __init__(self, index: Index, values: Sequence[Value]) -> None:
        self.index = index
        self.values = list(values)


class Code:
    """The body of one function."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.entry_lines: list[str] = []
        self.declarations: set[str] = set()
        self._block = "entry"
        self._emitted: dict[str, Value] = {}
        self._names = 0

    def fresh(self, prefix: str = "v") -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, type: Type, instruction: str) -> Value:
        name = f"%{self.fresh()}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def emit_once(self, type: Type, instruction: str) -> Value:
        """For an instruction with no effect, which is not repeated within a block."""
        if instruction not in self._emitted:
            self._emitted[instruction] = self.emit(type, instruction)
        return self._emitted[instruction]

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the top of the function, where a value is in reach of every later use."""
        here = self.lines, self._emitted
        self.lines, self._emitted = self.entry_lines, {}
        yield
        self.lines, self._emitted = here

    def constant(self, type: Type, numbers: Any) -> Value:
        """One number for every lane, or one for each."""
        if not type.lanes:
            return Value(self, type, _literal(type, numbers))
        if np.ndim(numbers) == 0:
            return Value(self, type, f"splat ({type.element} {_literal(type, numbers)})")
        return Value(self, type, f"<{', '.join(f'{type.element} {_literal(type, number)}' for number in numbers)}>")

    def undefined(self, type: Type) -> Value:
        return Value(self, type, "poison")

    def index(self, index: Index) -> Value:
        return index if isinstance(index, Value) else self.constant(I64, index)

    def call(self, result: Type, function: str | Value, *arguments: Value) -> Value:
        if isinstance(function, str):
            self.declarations.add(f"declare {result} @{function}({', '.join(str(a.type) for a in arguments)})")
        target = f"@{function}" if isinstance(function, str) else function.text
        instruction = f"call {result} {target}({', '.join(map(str, arguments))})"
        if result != VOID:
            return self.emit(result, instruction)
        self.line(instruction)
        return self.undefined(VOID)

    def label(self, name: str) -> None:
        self.line(f"{name}:")
        self._block, self._emitted = name, {}

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self.line(f"br {condition}, label %{if_true}, label %{if_false}")

    def jump(self, target: str) -> None:
        """Go to a label. Whatever follows, up to the next label, is unreachable."""
        self.line(f"br label %{target}")
        self.label(self.fresh("unreached"))

    def place(self, name: str) -> None:
        """Fall into a label that jumps may also reach."""
        self.line(f"br label %{name}")
        self.label(name)

    def leave(self, result: Value) -> None:
        self.line(f"ret {result}")
        self.label(self.fresh("unreached"))

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, then, after)
        self.label(then)
        yield
        self.place(after)

    @contextmanager
    def loop(
        self, begin: Index, end: Index, values: Sequence[Value] = (), may_be_empty: bool = False
    ) -> Iterator[Loop]:
        """Count from `begin` up to `end`, carrying `values`. Unless `may_be_empty`, the body runs at least once."""
        if isinstance(begin, int) and isinstance(end, int) and end == begin + 1:
            yield Loop(begin, values)
            return
        before, body, after = self._block, self.fresh("loop"), self.fresh("after")
        initial = [self.index(begin), *values]
        if may_be_empty:
            self.branch(initial[0] < end, body, after)
            self.label(body)
        else:
            self.place(body)
        phis = len(self.lines)
        current = [self.emit(value.type, "phi") for value in initial]
        loop = Loop(current[0], current[1:])
        yield loop
        following = [current[0] + 1, *loop.values]
        merges = [
            f"phi {first.type} [{first.text}, %{before}], [{last.text}, %{self._block}]"
            for first, last in zip(initial, following, strict=True)
        ]
        self.lines[phis : phis + len(merges)] = [
            f"{v.text} = {merge}" for v, merge in zip(current, merges, strict=True)
        ]
        self.branch(following[0] < end, body, after)
        self.label(after)
        if may_be_empty:
            loop.values = [self.emit(value.type, merge) for value, merge in zip(values, merges[1:], strict=True)]

    @property
    def text(self) -> str:
        return "\n".join([self.lines[0], *self.entry_lines, *self.lines[1:], "unreachable"])
