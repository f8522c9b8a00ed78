"""The plan of the doctor's job: a container on each node, and a client that reaches them all."""

from __future__ import annotations

from imagebuilder.common.yaml import Scalar
from imagebuilder.model.plan import Deployment, Plan, Process
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site
from imagebuilder.plan import make_plan
from imagebuilder.plan.recipe.files import Recipe
from imagebuilder.plan.recipe.schema import Benchmark, Ready, RecipeBody, Service

NAME = "doctor"
_CACHE = "/imagebuilder-doctor-cache"
_SECONDS = "120"
# It writes wherever a server may, and takes one of the run's ports.
_LISTENER = f"""\
import resource, socket, sys, tempfile
for folder in ("/results", "/tmp", "/dev/shm", "{_CACHE}"):
    tempfile.TemporaryFile(dir=folder).close()
files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
if files < 4096:
    sys.exit("only %d files may be open, too few for a busy server. Raise `ulimit -Hn` here and for slurmd" % files)
listener = socket.create_server(("", int(sys.argv[1])))
while True:
    listener.accept()[0].close()
"""
_CALLER = """\
import socket, sys
for address, port in zip(sys.argv[1::2], sys.argv[2::2]):
    try:
        socket.create_connection((address, int(port)), timeout=20).close()
    except OSError as error:
        sys.exit("cannot reach %s:%s: %s. Set `interface`, or open the nodes' ports" % (address, port, error))
"""


def gpus_to_ask_for(project: Project, target: str | None, site: Site) -> int:
    """Return how many GPUs the job takes on each node."""
    if site.gpus_per_node is not None:
        return site.gpus_per_node
    if target and project.target(target).built_for.vendor:
        return 1
    return 0


def trial_plan(project: Project, target: str, site: Site, nodes: int) -> Plan:
    """Return a plan that needs of each node what a real recipe does, and measures nothing."""
    gpus = str(gpus_to_ask_for(project, target, site))
    services = {}
    call = ["python3", "-c", _CALLER]
    for node in range(nodes):
        name = f"trial{node}"
        port = _expression(f"port.{name}")
        listen = ["python3", "-c", _LISTENER, port]
        ready = Ready(port=name)
        services[name] = Service(
            command=listen, node=str(node), gpus=gpus, ready=ready, caches=[_CACHE], timeout=_SECONDS
        )
        call += [_expression(f"nodes[{node}].address"), port]
    client = Benchmark(command=call, timeout=_SECONDS)
    body = RecipeBody(target=target, gpus_per_node=gpus, ports=list(services), services=services, benchmark=client)
    return make_plan(project, Recipe(NAME, project.root, "", target, {"": body}, []), site)


def _expression(source: str) -> Scalar:
    """Return an expression as a recipe's file would give it. No other text is filled in."""
    return Scalar.at("${{ " + source + " }}", NAME)


def plan_without_image(nodes: int, gpus: int) -> Plan:
    """Return a plan that only takes the nodes, for a job that starts no container."""
    holder = Process(name=NAME, target="", argv=[], gpus=list(range(gpus)))
    deployment = Deployment(name=NAME, nodes=nodes, services=[holder], cells=[])
    return Plan(recipe=NAME, target="", images={}, deployments=[deployment])
