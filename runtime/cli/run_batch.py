"""The requests of one `nnloop run`: load, execute, interpret, show and save each in turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from attrs import asdict, define

from ...protocol.client import RemoteModel
from ...protocol.graph import Array
from ...protocol.results import Result
from ...protocol.status import ErrorStatus, NNLoopError
from ..media.arrays import writing_npz
from ..media.findings import Findings, interpret
from ..media.inputs import RANDOM, InputLoader, Source
from ..media.labels import Labels
from ..media.values import Loaded, MissingOption
from ..sandbox import PreparedModel
from .run_display import headline, print_findings, print_preparation, print_timing
from .terminal import counted, print_json, printable, progress_bar, say, warn


@define
class Batch:
    model: PreparedModel | RemoteModel
    loader: InputLoader
    labels: Labels | None
    """The user's. Without them, the model's own are used."""
    top: int | None
    min_score: float
    json: bool
    output: Path | None

    async def run(self, requests: Sequence[Sequence[Source]], many: bool) -> bool:
        """Whether every request could be run."""
        if many:
            return await self._run_many(requests)
        (sources,) = requests
        loaded = self.loader.load(sources)
        result = await self.model.execute([each.array for each in loaded])
        if self.output:
            with writing_npz(self.output) as writer:
                writer.add(_numbered(result.outputs))
        findings = self._interpret(result)
        if self.json:
            print_json(self._to_json(sources, loaded, findings, result))
        else:
            print_preparation(self.model.inputs, sources, loaded)
            print_findings(findings)
            print_timing(result.timing)
        return True

    async def _run_many(self, requests: Sequence[Sequence[Source]]) -> bool:
        """A line for each request. A file that cannot be used does not stop the others."""
        documents, failed = [], 0
        varying = [column for column in zip(*requests, strict=True) if len(set(column)) > 1]
        names = _short_names(varying[0] if varying else [sources[0] for sources in requests])
        width = min(max(map(len, names)), 32)
        with ExitStack() as stack:
            writer = stack.enter_context(writing_npz(self.output)) if self.output else None
            bar = stack.enter_context(progress_bar())
            task = bar.add_task("", total=len(requests))
            for done, (name, sources) in enumerate(zip(names, requests, strict=True)):
                bar.update(task, completed=done, description=printable(name))
                try:
                    loaded = self.loader.load(sources)
                    result = await self.model.execute([each.array for each in loaded])
                except NNLoopError as error:
                    if error.status is not ErrorStatus.INVALID_ARGUMENT or isinstance(error, MissingOption):
                        raise
                    failed += 1
                    warn(f"skipped {name}: {error.message}")
                    documents.append({"inputs": [{"file": _file(each)} for each in sources], "error": error.message})
                    continue
                if writer:
                    writer.add(_numbered(result.outputs, f"{name}/"))
                findings = self._interpret(result)
                if self.json:
                    documents.append(self._to_json(sources, loaded, findings, result))
                    continue
                if done == failed:
                    print_preparation(self.model.inputs, sources, loaded)
                say(f"{name:{width}}  {headline(findings)}")
        if self.json:
            print_json(documents)
        say(f"Ran {len(requests) - failed:,} of {counted(len(requests), 'input')}.", stderr=True)
        return not failed

    def _interpret(self, result: Result) -> Findings:
        def using(labels: Labels | None) -> Findings:
            return interpret(result.outputs, self.model.outputs, labels, self.top, self.min_score)

        if self.labels:
            return using(self.labels)
        try:
            return using(self.loader.metadata.labels)
        except NNLoopError as error:  # not the user's mistake, so not the end of the run
            warn(error.message)
            return using(None)

    def _to_json(
        self, sources: Sequence[Source], loaded: Sequence[Loaded], findings: Findings, result: Result
    ) -> dict[str, Any]:
        inputs = [
            {"name": tensor.name, "file": _file(source), "steps": each.steps}
            for tensor, source, each in zip(self.model.inputs, sources, loaded, strict=True)
        ]
        found = asdict(findings, filter=lambda attribute, value: value is not None or attribute.name == "label")
        return {"inputs": inputs, **found, "timing": result.timing_map()}


def _file(source: Source) -> str | None:
    return source and str(source)


def _short_names(sources: Sequence[Source]) -> list[str]:
    """File names, or whole paths if those are not all different."""
    names = [source.name if source else RANDOM for source in sources]
    return names if len(set(names)) == len(names) else [_file(source) or RANDOM for source in sources]


def _numbered(outputs: Sequence[Array], prefix: str = "") -> dict[str, Array]:
    return {f"{prefix}output_{position}": array for position, array in enumerate(outputs)}
