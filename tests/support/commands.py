"""Run vmmr, DVC and git as a user does."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib import import_module
from urllib.request import ProxyHandler, Request, build_opener

import psutil
from ruamel.yaml import YAML

from support.fork_server import get_cold_environment
from vmmr.core.project import Project


def run_command(directory, *command, fails=False):
    """Run `command` in `directory`. Assert that it succeeds, or with `fails` that it fails."""
    result = subprocess.run([*map(str, command)], cwd=directory, capture_output=True, text=True)
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_vmmr_json(directory, *arguments):
    return json.loads(run_command(directory, "vmmr", *arguments, "--json").stdout)


def run_predict(directory, *arguments):
    lines = run_command(
        directory, "vmmr", "predict", *arguments, "--format", "jsonl"
    ).stdout.splitlines()
    return [json.loads(line) for line in lines]


def run_repro(directory, *targets):
    """Run the pipeline, and return the stages that ran, except `check` and `track`."""
    output = run_command(directory, "dvc", "repro", *targets).stdout
    return set(re.findall(r"Running stage '(.+)':", output)) - {"check", "track"}


def run_stages(project_root):
    """Run every stage in-process. Faster than `run_repro`, where DVC is not under test."""
    project = Project(project_root)
    stages = [("check",), *(("scan", name) for name in project.params.datasets)]
    stages += [("prepare",), ("fusion",), ("audit",)]
    for name in project.params.experiments:
        stages += [("train", name), ("evaluate", name)]
    for stage, *arguments in [*stages, ("report",), ("track",)]:
        import_module(f"vmmr.workflows.stages.{stage}").run_stage(project, *arguments)


@contextmanager
def edit_params(directory):
    yaml = YAML()
    params = yaml.load(directory / "params.yaml")
    yield params
    yaml.dump(params, directory / "params.yaml")


def shrink_sample(directory):
    with edit_params(directory) as params:
        params["sample"]["images"] = 80
        del params["experiments"]["adverts"], params["experiments"]["frontal"]
        for experiment in params["experiments"].values():
            experiment.update(backbone="test_resnet", pretrained=False, epochs=2, image_size=48)


def list_runs(project_root, uri=None, include_deleted=False):
    from mlflow import MlflowClient
    from mlflow.entities import ViewType

    view = ViewType.ALL if include_deleted else ViewType.ACTIVE_ONLY
    client = MlflowClient(uri or f"sqlite:///{project_root / 'mlflow.db'}")
    experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
    return client.search_runs(experiment_ids, run_view_type=view)


def interrupt_command(directory, *command, pattern, signal_number, delay=0.0):
    """Signal a command's process group, as a terminal does, and return the command's output.

    The signal is sent `delay` seconds after a line of output matches the regex `pattern`.
    """
    process = subprocess.Popen(
        [*map(str, command)],
        cwd=directory,
        env=get_cold_environment() | {"PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
        # A background job inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with process:
        output = ""
        for line in process.stdout:
            output += line
            if re.search(pattern, line):
                break
        assert re.search(pattern, output, re.MULTILINE), output
        time.sleep(delay)
        descendants = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal_number)
        output += process.stdout.read()
    _, survivors = psutil.wait_procs(descendants, timeout=30)
    assert not survivors
    return output


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def run_server(directory, *command, port, **options):
    """Start a server, and yield its process once it accepts connections on the loopback `port`."""
    options.setdefault("env", get_cold_environment())
    server = psutil.Popen([*map(str, command)], cwd=directory, **options)
    try:
        deadline = time.monotonic() + 120
        while not _is_accepting_connections(port):
            assert server.poll() is None and time.monotonic() < deadline, "the server did not start"
            time.sleep(0.2)
        yield server
    finally:
        if server.poll() is None:
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


@contextmanager
def serve_model(directory, *command):
    """Start a server on a free loopback port, and yield a function that sends it a request."""
    port = find_free_port()

    def send_request(path, body=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = Request(f"http://127.0.0.1:{port}{path}", data, headers)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return response.read()

    with run_server(directory, *command, "--port", port, port=port) as server:
        send_request.port, send_request.server = port, server
        yield send_request


def _is_accepting_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
