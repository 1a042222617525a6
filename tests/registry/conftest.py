import socket

import pytest


@pytest.fixture
def closed_port():
    """A loopback port that is bound but not listening, so that it refuses connections."""
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        yield reserved_socket.getsockname()[1]
