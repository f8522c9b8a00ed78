"""What the engines' routers have in common. vLLM's began as a fork of SGLang's."""

from __future__ import annotations

from typing import Any

from imagebuilder.plan.engines.layout import CLIENT_PORT, Cluster
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.recipe.schema import Server
from imagebuilder.plan.templates import ProcessTemplate


def router_template(cluster: Cluster[Any], given: Server, command: list[Any]) -> ProcessTemplate:
    """Return a router that starts after the workers. The caller adds its probes, and any prefill and decode workers."""
    derived: dict[str, Any] = {
        "port": cluster.ports.reserve(CLIENT_PORT),
        "prometheus-port": cluster.ports.reserve("router_metrics"),
    }
    if not cluster.is_disaggregated:
        derived["worker-urls"] = [cluster.url(worker) for worker in cluster.workers]
    return ProcessTemplate(
        name="router",
        role="router",
        command=command,
        settings=[given],
        derived=derived,
        defaults={"host": "0.0.0.0"},
        needs=[ImageRequirement("the router", (f"{cluster.engine}-router",), [given, cluster.given])],
        after=[cluster.engine],
    )
