"""Help in the form of a manual page. typer would show arguments as `{MODEL}` and `INPUT <list[str]>`."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


def _spelled(argument: TyperArgument) -> str:
    name = (argument.metavar or str(argument.name).upper()).strip("[.]")
    name += "..." * (argument.nargs != 1)
    return name if argument.required else f"[{name}]"


class PlainCommand(TyperCommand):
    @property
    def _arguments(self) -> list[TyperArgument]:
        return [parameter for parameter in self.params if isinstance(parameter, TyperArgument)]

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*map(_spelled, self._arguments), "[OPTIONS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = (each.get_help_record(ctx) for each in self.get_params(ctx) if not isinstance(each, TyperArgument))
        arguments = [(_spelled(argument), argument.help or "") for argument in self._arguments]
        for heading, rows in (("Arguments", arguments), ("Options", list(filter(None, options)))):
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)
