"""Ports on the loopback address, the only one that anything here listens on."""

import os
import socket
import subprocess
import time

LOOPBACK = "127.0.0.1"
START_SECONDS = 180


def free_port(wanted: int = 0) -> int:
    """That port, or any for 0. It raises OSError if the port is taken."""
    with socket.socket() as probe:
        if os.name == "posix":
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as servers do
        probe.bind((LOOPBACK, wanted))
        return int(probe.getsockname()[1])


def comes_to_listen(process: subprocess.Popen[bytes], port: int) -> bool:
    """Wait until the port answers. False means that the process ended first, or is stuck."""
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return True
        time.sleep(0.05)
    return False
