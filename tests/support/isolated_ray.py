"""Ray, kept off the network. Run a command that starts it like this:

    unshare --map-root-user --net python tests/support/isolated_ray.py COMMAND...

By default Ray listens on every interface without authentication, reports usage, and asks the clouds' metadata
addresses where it is running. So it starts only in a network namespace that has nothing but loopback.
"""

import fcntl
import os
import socket
import struct
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

SIOCSIFFLAGS, IFF_UP = 0x8914, 1
HTTP_PORT = 8000


def is_isolated():
    return [name for _, name in socket.if_nameindex()] == ["lo"]


@contextmanager
def local_ray():
    """A fresh cluster of this machine alone, with Serve started."""
    if not is_isolated():
        raise RuntimeError("Ray may start only in a network namespace that has only loopback: use `make test-ray`")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Ray asks the metadata addresses even with usage statistics off, unless this file tells it of the cluster.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        # The last setting, despite its name, makes Ray on Linux take 127.0.0.1 as its address.
        settings = {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        with mock.patch.dict(os.environ, settings):
            if "ray" in sys.modules:
                raise RuntimeError("import ray inside `local_ray`: it reads its settings when it is imported")
            import ray
            from ray import serve

            ray.init(
                "local",
                num_cpus=4,
                object_store_memory=2**28,
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                _temp_dir=home,
            )
            try:
                serve.start(http_options={"host": "127.0.0.1", "port": HTTP_PORT})
                yield serve
                serve.shutdown()
            finally:
                ray.shutdown()


if __name__ == "__main__":
    if not is_isolated():
        sys.exit(__doc__)
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    os.execvp(sys.argv[1], sys.argv[1:])
