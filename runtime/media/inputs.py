"""From a command line's INPUT arguments to the arrays of one or more requests."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from attrs import frozen
from PIL import Image

from ...protocol.graph import Array
from ...protocol.results import TensorInfo
from ...protocol.status import invalid, require
from .arrays import fit_array, load_raw, read_arrays
from .images import ImageOptions, load_image
from .metadata import Metadata
from .values import Loaded, describe, random_input

_NUMPY = (".npy", ".npz")
_RAW = (".bin", ".raw")
_AUDIO = (".wav", ".flac", ".ogg")

RANDOM = "random"

Source = Path | None
"""None stands for seeded random data."""


def _files_in(folder: Path) -> list[Path]:
    images = (suffix for suffix, format in Image.registered_extensions().items() if format in Image.OPEN)
    suffixes = {*_NUMPY, *_RAW, *_AUDIO, *images}
    files = [file for file in folder.iterdir() if file.suffix.lower() in suffixes and not file.name.startswith(".")]
    require(files, f"the folder {folder} holds no images, recordings, or .npy, .npz or .bin files")
    return sorted(files)


def _sources(argument: str) -> Sequence[Source]:
    path = Path(argument).expanduser()
    if argument == RANDOM and not path.exists():
        return [None]
    path.stat()  # a missing file is reported before any other is read
    return _files_in(path) if path.is_dir() else [path]


@frozen
class InputLoader:
    tensors: Sequence[TensorInfo]
    metadata: Metadata
    images: ImageOptions
    sample_rate: int | None = None
    seed: int = 0
    signature_names: Sequence[str] = ()
    """What the model's signature calls each input, which is seldom its tensor's name."""

    def requests(self, arguments: Sequence[str]) -> list[tuple[Source, ...]]:
        """A source for each input of each request. Several folders are paired in the order of their files' names."""
        if not arguments:
            return [(None,) * len(self.tensors)]
        given: dict[int, Sequence[Source]] = {}
        unnamed = []
        for argument in arguments:
            if named := self._named(argument):
                require(named[0] not in given, f"input {self.tensors[named[0]].name!r} is given twice")
                given[named[0]] = _sources(named[1])
            else:
                unnamed.append(_sources(argument))

        left = [position for position in range(len(self.tensors)) if position not in given]
        pooled = [source for sources in unnamed for source in sources]
        archives = len(unnamed) != len(left) and all(source and source.suffix == ".npz" for source in pooled)
        if left and pooled and (len(left) == 1 or archives):
            given |= dict.fromkeys(left, pooled)
        else:
            require(
                len(unnamed) == len(left),
                f"the model's inputs are {self._names()}, but {len(arguments)} given; use NAME=FILE or NAME={RANDOM}",
            )
            given |= zip(left, unnamed, strict=True)

        columns = [given[position] for position in range(len(self.tensors))]
        counts = sorted({len(column) for column in columns} - {1}) or [1]
        require(len(counts) == 1, f"the folders hold different numbers of files: {' and '.join(map(str, counts))}")
        return [tuple(column[row % len(column)] for column in columns) for row in range(counts[0])]

    def load(self, sources: Sequence[Source]) -> list[Loaded]:
        return [self._load(position, source) for position, source in enumerate(sources)]

    def _namings(self) -> list[Sequence[str]]:
        return list(filter(None, (self.signature_names, [tensor.name for tensor in self.tensors])))

    def _names(self) -> str:
        return ", ".join(map(repr, self._namings()[0])) if self.tensors else "none"

    def _named(self, argument: str) -> tuple[int, str] | None:
        """Split NAME=FILE, where NAME is an input's name or position."""
        if "=" not in argument or Path(argument).exists():
            return None
        for names in (*self._namings(), map(str, range(len(self.tensors)))):
            for position, name in enumerate(names):
                if argument.startswith(f"{name}="):
                    return position, argument.removeprefix(f"{name}=")
        raise invalid(f"the model has no input {argument.partition('=')[0]!r}; its inputs are {self._names()}")

    def _load(self, position: int, source: Source) -> Loaded:
        tensor, notes = self.tensors[position], self.metadata.input(position)
        if source is None:
            array = random_input(tensor, np.random.default_rng([self.seed, position]))
            return Loaded(array, [f"{describe(array)} from seed {self.seed}"])
        suffix = source.suffix.lower()
        if suffix in _NUMPY:
            return fit_array(self._choose(read_arrays(source), position, source), tensor, str(source))
        if suffix in _RAW:
            return load_raw(source, tensor)
        if suffix in _AUDIO:
            from .audio import load_audio  # only recordings need libsndfile

            return load_audio(source, tensor, self.sample_rate or notes.sample_rate)
        return load_image(source, tensor, self.images, notes.normalization)

    def _choose(self, arrays: Mapping[str, Array], position: int, source: Path) -> Array:
        if len(arrays) == 1:
            return next(iter(arrays.values()))
        numbered = ([f"{prefix}_{at}" for at in range(len(self.tensors))] for prefix in ("input", "arr"))
        namings = [*self._namings(), *numbered]
        # An input may be named "input_1" without being the second, so a naming that serves for all comes first.
        for naming in sorted(namings, key=lambda naming: not all(name in arrays for name in naming)):
            if naming[position] in arrays:
                return arrays[naming[position]]
        names = [naming[position] for naming in namings]
        raise invalid(f"{source} has no array named {' or '.join(map(repr, names))}; it has {list(arrays)}")
