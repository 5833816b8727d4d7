"""Where a server listens: `tcp://HOST:PORT` or `unix:///PATH`."""

import ipaddress
import os
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

from .status import invalid


@frozen
class UnixAddress:
    path: Path

    def __str__(self) -> str:
        return f"unix://{self.path}"


@frozen
class TcpAddress:
    host: str
    port: int

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"tcp://{self.authority}"


Address = UnixAddress | TcpAddress


def parse_address(address: str | None) -> Address:
    """None means `NNLOOP_ADDRESS` if that is set, and otherwise this user's private socket."""
    address = address or os.environ.get("NNLOOP_ADDRESS")
    if not address:
        return UnixAddress(_private_folder() / "nnloop.sock")
    scheme, _, rest = str(address).partition("://")
    if scheme == "unix" and rest and "\0" not in rest:
        return UnixAddress(Path(rest).absolute())
    if scheme == "tcp":
        return parse_authority(rest)
    raise invalid(f"an address must be tcp://HOST:PORT or unix:///PATH, not {address!r}")


def parse_authority(text: str) -> TcpAddress:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port is not None and parts.netloc == text.rstrip("/"):
            return TcpAddress(parts.hostname, parts.port)
    except ValueError:
        pass
    raise invalid(f"expected HOST:PORT, with a port from 0 to 65535, not {text!r}")


def _private_folder() -> Path:
    folder = Path(os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir()) / f"nnloop-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    # In a shared /tmp, another user could have made it first, and would then be sent our models and inputs.
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise invalid(f"{folder} must be a folder that only this user can open")
    return folder
