"""Support rules: a table of limits on the facts about an operation."""

import importlib
import pkgutil
from typing import Annotated, Any

from attrs import field, frozen

from ...protocol import operations
from ...protocol.graph import KINDS, Node
from ...protocol.operations.control import Custom, If, While
from ..contract import Refusal
from .facts import FACTS
from .schema import Range, hint, mistake

_ANY_NUMBER = Range(-(2.0**62), 2.0**62)


@frozen
class Rule:
    """Every value of `fact` must be within the limits, for the operations that it covers."""

    fact: str
    one_of: tuple[Any, ...] = ()
    none_of: tuple[Any, ...] = ()
    min: Annotated[float | None, _ANY_NUMBER] = None
    max: Annotated[float | None, _ANY_NUMBER] = None
    only: tuple[str, ...] = ()
    """The operations that it covers; by default all."""
    but: tuple[str, ...] = ()
    when: dict[str, Any] = field(factory=dict)
    """Facts that must have these values for the rule to apply."""

    def covers(self, operation: str) -> bool:
        return operation not in self.but and (not self.only or operation in self.only)

    def refusal(self, node: Node[Any]) -> Refusal | None:
        if any(wanted not in FACTS[name].values(node) for name, wanted in self.when.items()):
            return None
        for value in FACTS[self.fact].values(node):
            if not self._allows(value):
                conditions = " and ".join(f"{_words(name)} is {_shown(wanted)}" for name, wanted in self.when.items())
                return Refusal(_words(self.fact) + (conditions and f" when {conditions}"), _shown(value), self.allowed)
        return None

    @property
    def allowed(self) -> str:
        limits = (
            _either(self.one_of),
            self.none_of and f"anything but {_either(self.none_of)}",
            self.min is not None and f"at least {self.min}",
            self.max is not None and f"at most {self.max}",
        )
        return " and ".join(limit for limit in limits if isinstance(limit, str) and limit)

    def check(self, key: str) -> None:
        _check_operations(self.only, f"{key}.only")
        _check_operations(self.but, f"{key}.but")
        for name in ("one_of", "none_of"):
            _check_values(self.fact, getattr(self, name), f"{key}.fact", f"{key}.{name}")
        for name, wanted in self.when.items():
            _check_values(name, [wanted], f"{key}.when.{name}", f"{key}.when.{name}")
        if (self.min, self.max) != (None, None) and FACTS[self.fact].type is not float:
            raise mistake(f"{key}.{'max' if self.min is None else 'min'}", f"{self.fact} is not a number; use one_of")
        if not self.allowed:
            raise mistake(key, "a rule needs one of the keys one_of, none_of, min and max")

    def _allows(self, value: Any) -> bool:
        return (
            (not self.one_of or value in self.one_of)
            and value not in self.none_of
            and (self.min is None or value >= self.min)
            and (self.max is None or value <= self.max)
        )


@frozen
class Support:
    operations: tuple[str, ...]
    rules: tuple[Rule, ...] = ()
    more_operations: tuple[str, ...] = ()
    more_rules: tuple[Rule, ...] = ()
    blocked: tuple[str, ...] = ()
    """The last three adjust a profile that is extended, without repeating its lists."""

    def by_operation(self) -> dict[str, tuple[Rule, ...]]:
        """Each operation that is supported, with its rules."""
        return {
            name: tuple(rule for rule in self.rules + self.more_rules if rule.covers(name))
            for name in self.operations + self.more_operations
            if name not in self.blocked
        }

    def check(self) -> None:
        """Refuse names and values that could never match, since they would silently change nothing."""
        for module in pkgutil.iter_modules(operations.__path__):
            importlib.import_module(f"{operations.__name__}.{module.name}")
        for name in ("operations", "more_operations", "blocked"):
            _check_operations(getattr(self, name), f"support.{name}")
        for name in ("rules", "more_rules"):
            for at, rule in enumerate(getattr(self, name)):
                rule.check(f"support.{name}[{at}]")


def first_refusal(table: dict[str, tuple[Rule, ...]], node: Node[Any]) -> Refusal | None:
    # A board would see the branch or loop, and not the operations that specialising took out of it.
    name = node.operation.type if node.operation.type in (If.name, While.name) else node.kind.name
    rules = table.get(name)
    if rules is None:
        name = f"custom {node.kind.code}" if isinstance(node.kind, Custom) else node.operation.type
        return Refusal("operator", name, "only those in its profile")
    for rule in rules:
        if refusal := rule.refusal(node):
            return refusal
    return None


def _words(name: str) -> str:
    return name.replace("_", " ")


def _shown(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else f"{value:g}" if isinstance(value, float) else str(value)


def _either(values: tuple[Any, ...]) -> str:
    shown = [_shown(value) for value in values]
    return " or ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def _check_operations(names: tuple[str, ...], key: str) -> None:
    for name in names:
        if name not in KINDS:
            raise mistake(key, f"no operation is named {name!r}; {hint(name, KINDS)}")


def _check_values(name: str, values: Any, name_key: str, values_key: str) -> None:
    if name not in FACTS:
        raise mistake(name_key, f"no fact is named {name!r}; {hint(name, FACTS)}")
    fact = FACTS[name]
    for value in values:
        if type(value) is not fact.type and (type(value), fact.type) != (int, float):
            wanted = {bool: "true or false", float: "a number", str: "text"}[fact.type]
            raise mistake(values_key, f"{name} is {wanted}, got {value!r}")
        if fact.choices and value not in fact.choices:
            raise mistake(values_key, f"{name} is never {value!r}; {hint(value, fact.choices)}")
