"""Tells whether the other end of a loopback connection belongs to the user who runs this process."""

import os
import socket
import struct
import sys
from contextlib import suppress
from ipaddress import ip_address

import psutil

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1


def is_own_connection(client: Address | None, server: Address | None) -> bool:
    """False wherever it cannot be told."""
    if not (client and server and ip_address(client[0]).is_loopback):
        return False
    if sys.platform == "linux":
        with suppress(OSError):
            return _ask_linux(client, server) == os.geteuid()
    return _is_among_own_processes(client, server)


def _ask_linux(client: Address, server: Address) -> int | None:
    """Look one socket up with sock_diag(7). Listing all of them for each request would take far longer."""
    addresses = [ip_address(host).packed for host, _ in (client, server)]
    family = socket.AF_INET if len(addresses[0]) == 4 else socket.AF_INET6
    identity = struct.pack("!HH16s16s", client[1], server[1], *addresses)
    request = struct.pack("=BBxxi", family, socket.IPPROTO_TCP, -1) + identity + struct.pack("=Iq", 0, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(struct.pack("=IHHII", 16 + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0) + request)
        answer = kernel.recv(4096)
    if struct.unpack_from("=H", answer, 4)[0] != _SOCK_DIAG_BY_FAMILY:
        raise OSError("no such socket, or no way to ask")
    user, inode = struct.unpack_from("=II", answer, 80)
    # With no exact match the kernel gives a listener on that port. A closed socket is nobody's, though it
    # is reported as root's.
    return int(user) if inode and answer[20:56] == identity else None


def _is_among_own_processes(client: Address, server: Address) -> bool:
    user = psutil.Process().username()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.username() == user and any(
                (each.laddr, each.raddr) == (client, server) for each in process.net_connections("tcp")
            ):
                return True
    return False
