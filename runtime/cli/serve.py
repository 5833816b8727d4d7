"""`nnloop serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from .options import DEFAULT_DEVICES, Devices, Partition, Threads, Trace, Verbose, device_names

if TYPE_CHECKING:
    import ssl


def _text(name: str, metavar: str, help: str, **more: Any) -> Any:
    return Option(name, metavar=metavar, help=help, show_default=False, **more)


def serve(
    listen: Annotated[
        list[str] | None,
        _text("--listen", "ADDRESS", "tcp://HOST:PORT or unix:///PATH; repeatable.  [default: a private socket]"),
    ] = None,
    http: Annotated[str | None, _text("--http", "HOST:PORT", "Also serve the Open Inference Protocol.")] = None,
    model: Annotated[list[str] | None, _text("--model", "NAME=FILE", "A model for all clients; repeatable.")] = None,
    devices: Devices = DEFAULT_DEVICES,
    threads: Threads = None,
    partition: Partition = "cost",
    paced: Annotated[bool, Option("--paced", help="Hold each NPU step for its modelled time.")] = False,
    fallback: Annotated[bool, Option(help="Rerun a failed NPU step on the CPU.")] = True,
    token: Annotated[
        str | None,
        _text("--token", "TOKEN", "What clients must present. Needed beyond loopback.", envvar="NNLOOP_TOKEN"),
    ] = None,
    owner_token: Annotated[
        str | None,
        _text("--owner-token", "TOKEN", "Lets a TCP client trace and inject faults.", envvar="NNLOOP_OWNER_TOKEN"),
    ] = None,
    tls_cert: Annotated[Path | None, _text("--tls-cert", "FILE", "Use TLS on TCP, with this PEM certificate.")] = None,
    tls_key: Annotated[Path | None, _text("--tls-key", "FILE", "Its key, if that is in another file.")] = None,
    limit: Annotated[
        list[str] | None, _text("--limit", "NAME=VALUE", "Change a limit, such as connections=100; repeatable.")
    ] = None,
    trace: Trace = None,
    verbose: Verbose = 0,
) -> None:
    """Serve models to other processes, until Ctrl-C or SIGTERM."""
    import trio

    from ..servers import ServerLimits
    from ..servers.process import serve_until_signalled

    trio.run(
        serve_until_signalled,
        _model_files(model or []),
        partition,
        trace,
        {"devices": device_names(devices), "threads": threads, "paced": paced, "fallback": fallback},
        {
            "listen": listen or None,
            "http": http,
            "token": token,
            "owner_token": owner_token,
            "tls": _tls(tls_cert, tls_key),
            "limits": ServerLimits.parse(limit or []),
        },
    )


def _model_files(entries: list[str]) -> dict[str, Path]:
    from ...protocol.status import require

    files: dict[str, Path] = {}
    for entry in entries:
        name, named, file = entry.partition("=")
        if not named or Path(entry).is_file():
            name, file = Path(entry).stem, entry
        require(name and file and "/" not in name, f"--model takes NAME=FILE, with no slash in NAME, not {entry!r}")
        require(name not in files, f"two models are named {name!r}")
        files[name] = Path(file)
    return files


def _tls(certificate: Path | None, key: Path | None) -> "ssl.SSLContext | None":
    import ssl

    from ...protocol.status import invalid, require

    if certificate is None:
        require(key is None, "--tls-key needs --tls-cert")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key)
    except OSError as error:
        raise invalid(f"cannot load a certificate and key from {certificate} and {key or 'itself'}: {error}") from None
    return context
