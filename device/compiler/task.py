"""A task: one call of one kernel. The lowering makes them, passes rewrite them, and each emits its own code."""

from __future__ import annotations

from collections.abc import Callable
from typing import ClassVar, Self

from attrs import evolve, field, frozen

from ...protocol.graph import Shape
from .expressions import Expression, Load, Produced, substitute, walk
from .kernel import Kernel
from .views import View


@frozen(eq=False, kw_only=True)
class Task:
    output: View
    inputs: tuple[View, ...] = ()
    """What the kernel itself reads."""
    expression: Expression = field(factory=Produced)
    """What is stored in `output`."""
    operations: tuple[int, ...] = ()
    fault: str = ""
    """The message for a bad index in the data."""

    fusable: ClassVar[bool] = True
    """Whether the kernel stores through `expression`, to views of any strides."""

    def emit(self, kernel: Kernel) -> None:
        raise NotImplementedError

    def accepts_inputs(self) -> bool:
        """Whether the kernel can read its inputs with the strides that they have."""
        return all(view.is_dense for view in self.inputs)

    def band(self, first: int, last: int) -> Self | None:
        """The task for these rows of an image alone, if it can be cut so."""
        return None

    @property
    def loads(self) -> list[View]:
        return [term.view for term in walk(self.expression) if isinstance(term, Load)]

    @property
    def reads(self) -> list[View]:
        return [*self.inputs, *self.loads]

    def map_output(self, change: Callable[[View], View]) -> Self:
        """Change the output, and the views that go element by element with it."""
        expression = substitute(self.expression, lambda load: Load(change(load.view)))
        return evolve(self, output=change(self.output), expression=expression)

    def reshape(self, shape: Shape) -> Self | None:
        """With an output of another shape, if its views can all take it."""
        views = {view: view.reshape(shape) for view in (self.output, *self.loads)}
        return self.map_output(lambda view: views[view] or view) if all(views.values()) else None

    def map_views(self, change: Callable[[View], View]) -> Self:
        return evolve(self.map_output(change), inputs=tuple(map(change, self.inputs)))
