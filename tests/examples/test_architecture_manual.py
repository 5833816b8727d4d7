import subprocess
import sys

from support.manual import python_blocks


def test_the_new_operation_and_its_kernel_run():
    """In a process of its own, because the code registers an operation."""
    blocks = python_blocks("architecture.md")
    assert len(blocks) == 2
    subprocess.run([sys.executable, "-c", "\n".join(blocks)], check=True, timeout=120)
