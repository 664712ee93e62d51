"""Opens the socket of `bdi serve` or `bdi ui`, and tells loopback from other addresses."""

import ipaddress
import socket
from urllib.parse import urlsplit

from bdi_plugin.extend import BDIError


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a listening socket, and its address as HOST:PORT."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise BDIError(
            f"cannot listen on {host}:{port}: {error}; try another --port or --host"
        ) from error
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    bound, port = listener.getsockname()[:2]
    return listener, f"[{bound}]:{port}" if ":" in bound else f"{bound}:{port}"


def is_loopback(address: str) -> bool:
    """Whether HOST or HOST:PORT, as in a Host header, names this machine's loopback."""
    try:
        name = urlsplit(f"//{address}").hostname or ""
        named = name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
    return named and "@" not in address
