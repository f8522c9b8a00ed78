"""The real NATS and etcd start from the commands of a shipped plan, on the ports that it binds."""

import contextlib
import shutil
import socket
import subprocess
import time
import uuid

import pytest

from imagebuilder.model.plan import Binding
from tests.support.programs import tool_path
from tests.unit.plan.planning import shipped_plan


def free_ports(names):
    with contextlib.ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


def answer(server, port, request):
    while server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=5) as connection:
            connection.sendall(request)
            if received := connection.recv(65536):
                return received
        time.sleep(0.1)
    raise AssertionError(server.communicate()[0])


@pytest.mark.parametrize(
    ("name", "request_bytes", "expected"),
    [("nats", b"", b'"jetstream":true'), ("etcd", b"GET /health HTTP/1.0\r\n\r\n", b'"health":"true"')],
)
def test_the_planned_command_serves(name, request_bytes, expected):
    (deployment,) = shipped_plan("kimik25-gb200-3p1d").deployments
    run = uuid.uuid4().hex
    binding = Binding(run=run, addresses=["127.0.0.1"], hostnames=["node"], ports=free_ports(deployment.ports))
    process = next(service for service in deployment.services if service.name == name)
    program, *arguments = binding.argv(process)
    command = [tool_path("dynamo-infra", program), *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            assert expected in answer(server, binding.ports[process.ready[0].port], request_bytes)
        finally:
            server.kill()
            server.wait()
            shutil.rmtree(f"/tmp/{name}-{run}", ignore_errors=True)
