"""Run `vmmr` commands in forks of a process that has already imported torch, MLflow and the rest.

The tests start hundreds of commands, mostly through DVC, and each would spend seconds on imports.
A fork still imports vmmr itself, and gets the caller's arguments, directory, environment and
standard streams. It does not get the caller's signals or mounts: tests of those use
`get_cold_environment`.
"""

import json
import os
import select
import socket
import subprocess
import sys
import traceback
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

SOCKET_VARIABLE = "VMMR_TEST_FORK_SERVER"
MAX_REQUEST_BYTES = 2**20
PRELOADED_MODULES = (
    "vmmr.models",  # vmmr's packages come first, because they turn telemetry off
    "vmmr.registry",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_store",
    "pandas",
    "pyarrow.parquet",
    "scipy.sparse.csgraph",
    "sklearn.model_selection",
    "timm",
)
CLIENT_SCRIPT = f"""\
#!{sys.executable} -IS
import json, os, socket, sys
if "{SOCKET_VARIABLE}" not in os.environ:
    os.execv({str(Path(sys.executable).with_name("vmmr"))!r}, sys.argv)
connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
connection.connect(os.environ["{SOCKET_VARIABLE}"])
request = json.dumps([sys.argv, os.getcwd(), dict(os.environ)])
socket.send_fds(connection, [request.encode()], [0, 1, 2])
sys.exit(int(connection.recv(16)))
"""


def get_cold_environment():
    """Return the environment in which `vmmr` starts as an ordinary process."""
    return {name: value for name, value in os.environ.items() if name != SOCKET_VARIABLE}


@contextmanager
def run_fork_server():
    """Start the server, and yield the environment variables that route `vmmr` to it."""
    with (
        TemporaryDirectory() as directory,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
    ):
        client_file = Path(directory, "vmmr")
        client_file.write_text(CLIENT_SCRIPT)
        client_file.chmod(0o700)
        listener.bind(f"{directory}/socket")
        listener.listen()  # so clients queue while the server imports
        # A CUDA check through NVML leaves the driver uninitialised, as forking requires.
        environment = os.environ | {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        with subprocess.Popen(
            [sys.executable, "-P", __file__], stdin=listener, env=environment
        ) as server:
            listener.close()  # if the server dies, clients fail instead of waiting
            try:
                yield {
                    "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}",
                    SOCKET_VARIABLE: f"{directory}/socket",
                }
            finally:
                server.kill()


def _serve_requests():
    listener = socket.socket(fileno=os.dup(0))
    select.select([listener], [], [])  # a test run that starts no command needs no imports
    for module_name in PRELOADED_MODULES:
        import_module(module_name)
    for module_name in [name for name in sys.modules if name.startswith("vmmr")]:
        del sys.modules[module_name]
    while True:
        with listener.accept()[0] as connection:
            if not os.fork():  # a supervisor, which also reports a crash or a signal
                if not (process_id := os.fork()):
                    os._exit(_run_command(connection))
                exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
                connection.send(str(exit_code).encode())
                os._exit(0)


def _run_command(connection):
    request, descriptors, _, _ = socket.recv_fds(connection, MAX_REQUEST_BYTES, 3)
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    sys.argv, directory, environment = json.loads(request)
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment)
    sys.modules["numpy.random"].seed()  # or every fork would draw the same numbers
    sys.modules["torch"].seed()
    try:
        import_module("vmmr.cli").main()
    except SystemExit as exit_request:
        if not isinstance(exit_request.code, str):
            return exit_request.code or 0
        print(exit_request.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return 1


if __name__ == "__main__":
    _serve_requests()
