"""What stands in front of the workers: vllm-router, or Dynamo with its NATS and etcd."""

from __future__ import annotations

from typing import Any

from imagebuilder.model.plan import CountProbe, HttpProbe, LogProbe, Placeholder, Probe, TcpProbe
from imagebuilder.plan.engines.layout import CLIENT_PORT, Cluster
from imagebuilder.plan.engines.router import router_template
from imagebuilder.plan.environment import Layer
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.recipe.schema import Dynamo, Server, Vllm
from imagebuilder.plan.recipe.values import join
from imagebuilder.plan.resources import address
from imagebuilder.plan.templates import ProcessTemplate

INFRASTRUCTURE = ["nats", "etcd"]
DYNAMO = ("dynamo", "ai-dynamo")
_DYNAMO_COMPONENTS = {
    "prefill": ["prefill"],
    "decode": ["decode", "backend"],
    "serve": ["decode", "backend"],
}


def router(cluster: Cluster[Vllm], given: Server, transfer: str | None) -> ProcessTemplate:
    """Return vllm-router. `transfer` names the connector that carries KV from prefill to decode."""
    first = cluster.workers[0]
    command: list[Any] = ["vllm-router"]
    if cluster.is_disaggregated:
        command.append("--vllm-pd-disaggregation")
        for worker in cluster.workers:
            command += [f"--{worker.role}", cluster.url(worker)]
    template = router_template(cluster, given, command)
    template.ready = [HttpProbe(CLIENT_PORT, "/health")]
    if cluster.is_disaggregated:
        template.defaults["kv-connector"] = transfer
    if first.pool.dp > 1:
        template.defaults["intra-node-data-parallel-size"] = first.local_dp
    if transfer == "moriio":
        template.derived["vllm-discovery-address"] = join("0.0.0.0:", cluster.ports.reserve("discovery"))
        template.defaults["moriio-dp-size"] = first.pool.dp if len(first.parts) > 1 else None
        # It answers /health before any worker has registered, and /v1/models never.
        template.ready = [LogProbe("Add Prefill"), LogProbe("Add Decode")]
    return template


def dynamo_env(cluster: Cluster[Vllm], **more: Any) -> Layer:
    """Return the variables by which a Dynamo process finds etcd and NATS, with `more` added."""
    values = {
        "ETCD_ENDPOINTS": join("http://", address(0), ":", cluster.ports.reserve("etcd")),
        "NATS_SERVER": join("nats://", address(0), ":", cluster.ports.reserve("nats")),
        "DYN_REQUEST_PLANE": "nats",
    }
    return Layer("connector", values | more, where="dynamo")


def dynamo_services(cluster: Cluster[Vllm], given: Dynamo) -> list[ProcessTemplate]:
    """Return NATS, etcd and Dynamo's frontend."""
    ports = cluster.ports
    asked_at = [given, cluster.given]
    return [
        ProcessTemplate(
            name="nats",
            role="nats",
            command=["nats-server"],
            settings=[given.nats],
            derived={"-js": True, "port": ports.reserve("nats")},
            defaults={"-sd": join("/tmp/nats-", Placeholder("run"))},
            needs=[ImageRequirement("Dynamo", ("nats", "nats-server"), asked_at)],
            ready=[TcpProbe("nats")],
            timeout=300.0,
        ),
        ProcessTemplate(
            name="etcd",
            role="etcd",
            command=["etcd"],
            settings=[given.etcd],
            derived={
                "listen-client-urls": join("http://0.0.0.0:", ports.reserve("etcd")),
                "advertise-client-urls": join("http://", address(0), ":", ports.reserve("etcd")),
                "listen-peer-urls": join("http://127.0.0.1:", ports.reserve("etcd_peer")),
            },
            defaults={"data-dir": join("/tmp/etcd-", Placeholder("run"))},
            needs=[ImageRequirement("Dynamo", ("etcd",), asked_at)],
            ready=[TcpProbe("etcd")],
            timeout=300.0,
        ),
        ProcessTemplate(
            name="frontend",
            role="frontend",
            command=["python3", "-m", "dynamo.frontend"],
            settings=[given.frontend],
            derived={"http-port": ports.reserve(CLIENT_PORT)},
            env=[dynamo_env(cluster)],
            needs=[ImageRequirement("Dynamo's frontend", DYNAMO, asked_at)],
            waits_for=list(INFRASTRUCTURE),
            after=[cluster.engine],
            ready=[_all_registered(cluster, role) for role in cluster.given.roles],
            timeout=1800.0,
        ),
    ]


def _all_registered(cluster: Cluster[Vllm], role: str) -> Probe:
    """Return a probe that the frontend lists each data-parallel rank of each of a role's workers.

    The status of /health would not do, as it is 200 as soon as the frontend is up.
    """
    ranks = sum(worker.pool.dp for worker in cluster.of(role))
    where = {"endpoint": ["generate"], "component": _DYNAMO_COMPONENTS[role]}
    return CountProbe(CLIENT_PORT, "/health", "instances", where, ranks)
