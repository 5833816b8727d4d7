"""`nnloop inspect`."""

from .options import Json, ModelFile, Signature


def inspect(model: ModelFile, signature: Signature = None, json: Json = False) -> None:
    """Show a model's inputs, outputs, operators and size."""
    from ...protocol.graph import Model
    from .inspection import describe_model, print_description
    from .model_files import metadata_or_warning
    from .terminal import print_json

    content = model.read_bytes()
    description = describe_model(Model.from_tflite(content, signature), metadata_or_warning(content))
    (print_json if json else print_description)({"file": str(model), "file_bytes": len(content), **description})
