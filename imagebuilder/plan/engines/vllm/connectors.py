"""KV connectors: each one's JSON, its environment, and the server that it brings."""

from __future__ import annotations

from typing import Any, ClassVar

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail, overlay
from imagebuilder.model.plan import AliveProbe, HttpProbe
from imagebuilder.plan.engines.layout import CLIENT_PORT, Cluster, NodeShare, Worker
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.processes import GENERATED_FOLDER
from imagebuilder.plan.recipe.schema import Connector, Server, Vllm
from imagebuilder.plan.recipe.values import join, separated
from imagebuilder.plan.resources import address
from imagebuilder.plan.templates import ProcessTemplate

LOOPBACK = "127.0.0.1"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


class KvConnector:
    """A kind of connector. To add one, write a subclass and list it in `CONNECTORS`."""

    name: ClassVar[str]
    components: ClassVar[tuple[str, ...]]
    """Patterns for the component or package that the image needs; any one will do."""
    transfers: ClassVar[bool]
    """It carries KV from prefill to decode. The others offload it to host memory."""

    def __init__(self, asked_at: str, given: Connector, cluster: Cluster[Vllm]) -> None:
        self.asked_at = asked_at
        self.given = given
        self.cluster = cluster
        self.ports = cluster.ports
        self.need = ImageRequirement(f"the {self.name} connector", self.components, asked_at)
        if self.transfers and (given.size_gb or given.server):
            fail(asked_at, f"{self.name} has no server and no `size-gb`")
        if given.store and self.name != "mooncake":
            fail(given.store, f"{self.name} has no `store`")
        if not self.transfers and given.size_gb is None:
            fail(
                asked_at,
                f"{self.name} needs `size-gb`: the host memory that it may take on each node",
            )

    def config(self, worker: Worker) -> dict[str, Any]:
        """Return a worker's KV transfer config, with the recipe's `options` and `config` laid over it."""
        config = overlay(self.derived_config(worker), self.given.options)
        if self.given.config:
            config = overlay(config, {"kv_connector_extra_config": self.given.config})
        return config

    def derived_config(self, worker: Worker) -> dict[str, Any]:
        """Return the part of a worker's KV transfer config that follows from the layout."""
        raise NotImplementedError

    def attach(self, template: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Add what the connector needs to one of a worker's processes, and return its variables."""
        return {}

    def servers(self) -> list[ProcessTemplate]:
        """Return the servers that the connector brings."""
        return []

    @property
    def size_gb(self) -> float:
        """The host memory that it may take on each node."""
        return self.cluster.scope.number(self.given.size_gb, "`size-gb`")

    @property
    def settings(self) -> Server:
        """What the recipe says of its server."""
        return self.given.server or Server()


class Moriio(KvConnector):
    """AMD's MoRI-IO, which carries KV from prefill to decode."""

    name = "moriio"
    components = ("mori", "amd-mori")
    transfers = True

    def __init__(self, asked_at: str, given: Connector, cluster: Cluster[Vllm]) -> None:
        super().__init__(asked_at, given, cluster)
        if cluster.given.router is None:
            fail(asked_at, "moriio finds its peers through vllm-router", "add `router: {}`")
        prefill = cluster.of("prefill")[0].pool
        decode = cluster.of("decode")[0].pool
        is_wide = any(pool.tp > 1 and pool.dp > 1 for pool in (prefill, decode))
        if is_wide and (prefill.tp, prefill.dp) != (decode.tp, decode.dp):
            found = f"prefill is tp {prefill.tp} × dp {prefill.dp}, decode tp {decode.tp} × dp {decode.dp}"
            fail(asked_at, f"with both tp and dp above 1, moriio needs equal pools: {found}")

    def derived_config(self, worker: Worker) -> dict[str, Any]:
        """Return the router's ports and the worker's own. `join` makes each a JSON string."""

        def own(stem: str, count: int = 1) -> Any:
            return join(self.ports.reserve(worker.port_name(stem), count))

        # Each rank adds its own number to the handshake and notify ports.
        ranks = worker.pool.tp * worker.pool.dp
        peers = [other for other in self.cluster.workers if other.role != worker.role]
        peer_nodes = dict.fromkeys(part.node for peer in peers for part in peer.parts)
        return {
            "kv_connector": "MoRIIOConnector",
            "kv_role": _KV_ROLES[worker.role],
            "kv_port": own("kv"),
            "kv_connector_extra_config": {
                "proxy_ip": address(0),
                "proxy_port": join(self.ports.reserve(CLIENT_PORT)),
                "proxy_ping_port": join(self.ports.reserve("discovery")),
                "http_port": join(self.cluster.api_port(worker)),
                "local_ping_port": own("ping"),
                "handshake_port": own("handshake", ranks),
                "notify_port": own("notify", ranks),
                "moriio_pod_hosts": separated(map(address, peer_nodes), ","),
            },
        }

    def attach(self, template: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Turn off expandable segments, whose memory cannot be registered for RDMA."""
        return dict.fromkeys(("PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"), "expandable_segments:False")


class Nixl(KvConnector):
    """NIXL, or its ROCm port RIXL, which carries KV from prefill to decode."""

    name = "nixl"
    components = ("nixl", "nixl-*", "rixl")
    transfers = True
    next_offset = 0  # Of the next process's side-channel port.

    def derived_config(self, worker: Worker) -> dict[str, Any]:
        """Return the worker's KV role, which under Dynamo is both."""
        role = _KV_ROLES[worker.role]
        if self.cluster.given.dynamo:
            role = "kv_both"
        return {"kv_connector": "NixlConnector", "kv_role": role}

    def attach(self, template: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Give the process a side-channel port of its own."""
        # vLLM adds the data-parallel rank to this port,
        # so a neighbour on the node must start beyond that.
        is_first = part is worker.head and template.gpus[:1] == part.gpus[:1]
        if is_first and part.seat:
            self.next_offset += max(other.pool.dp for other in self.cluster.workers) - 1
        port = self.ports.at("nixl", self.next_offset, worker.pool.dp)
        self.next_offset += 1
        host = address(template.node)
        return {
            "VLLM_HOST_IP": host,
            "VLLM_NIXL_SIDE_CHANNEL_HOST": host,
            "VLLM_NIXL_SIDE_CHANNEL_PORT": port,
        }


class Lmcache(KvConnector):
    """LMCache, which offloads KV to a server on each node."""

    name = "lmcache"
    components = ("lmcache",)
    transfers = False

    def derived_config(self, worker: Worker) -> dict[str, Any]:
        """Point the worker at the port of LMCache's server."""
        return {
            "kv_connector": "LMCacheMPConnector",
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {"lmcache.mp.port": self.ports.reserve("lmcache")},
        }

    def attach(self, template: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Have the process wait for the server of its node."""
        template.waits_for.append(self._name(template.node))
        return {}

    def _name(self, node: int) -> str:
        if len(self.cluster.gpus_by_node()) > 1:
            return f"lmcache-{node}"
        return "lmcache"

    def servers(self) -> list[ProcessTemplate]:
        """Return a server for each node. It maps the workers' KV buffers, so it sees their GPUs."""
        ports = {"port": self.ports.reserve("lmcache"), "http-port": self.ports.reserve("lmcache_http")}
        return [
            ProcessTemplate(
                name=self._name(node),
                role="lmcache",
                command=["lmcache", "server"],
                settings=[self.settings],
                node=node,
                gpus=self.cluster.visible(gpus),
                derived={**ports, "l1-size-gb": self.size_gb},
                defaults={"host": LOOPBACK},
                needs=[self.need],
                ready=[HttpProbe("lmcache_http", "/healthcheck")],
            )
            for node, gpus in self.cluster.gpus_by_node().items()
        ]


class Mooncake(KvConnector):
    """Mooncake's store, which offloads KV to the workers' host memory under one master."""

    name = "mooncake"
    components = ("mooncake", "mooncake-*")
    transfers = False

    def derived_config(self, worker: Worker) -> dict[str, Any]:
        """Name the connector. Its settings are in a file."""
        return {"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both"}

    def attach(self, template: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Write the store's settings, which divide `size-gb` among the GPUs of the node."""
        gpus_by_node = self.cluster.gpus_by_node()
        gpu_count = len(gpus_by_node[part.node])
        share = int(self.size_gb // gpu_count)
        if not share:
            fail(self.given.size_gb, f"mooncake needs at least 1 GB for each of {gpu_count} GPUs")
        master_host = address(0) if len(gpus_by_node) > 1 else LOOPBACK
        store = {
            "mode": "embedded",
            "metadata_server": "P2PHANDSHAKE",
            "master_server_address": join(master_host, ":", self.ports.reserve("mooncake")),
            "global_segment_size": f"{share}GB",
            "local_buffer_size": "2GB",
            "protocol": "tcp",
            "device_name": "",
            "enable_offload": False,
        }
        template.files["mooncake.json"] = overlay(store, self.given.store)
        template.waits_for.append("mooncake")
        return {"MOONCAKE_CONFIG_PATH": f"{GENERATED_FOLDER}/mooncake.json"}

    def servers(self) -> list[ProcessTemplate]:
        """Return the master, which runs on node 0."""
        master = ProcessTemplate(
            name="mooncake",
            role="mooncake",
            command=["mooncake_master"],
            settings=[self.settings],
            derived={
                "port": self.ports.reserve("mooncake"),
                "metrics_port": self.ports.reserve("mooncake_metrics"),
            },
            needs=[self.need],
            ready=[AliveProbe(10)],
        )
        return [master]


CONNECTORS: dict[str, type[KvConnector]] = {kind.name: kind for kind in (Moriio, Nixl, Lmcache, Mooncake)}


def connectors_of(cluster: Cluster[Vllm]) -> list[KvConnector]:
    """Return the recipe's connectors, and refuse those that do not fit its roles."""
    given = cluster.given.connectors
    for name in given:
        if name not in CONNECTORS:
            hint = f"{suggest(name, CONNECTORS)} (for another, give the flag kv-transfer-config yourself)"
            fail(name, f"unknown connector {name!r}", hint)
        if CONNECTORS[name].transfers and not cluster.is_disaggregated:
            fail(
                name,
                f"{name} carries KV from prefill to decode, and the recipe does not have those roles",
            )
    transferring = [name for name in given if CONNECTORS[name].transfers]
    if len(transferring) > 1:
        fail(given, "only one connector can carry KV from prefill to decode")
    return [CONNECTORS[name](name, connector, cluster) for name, connector in given.items()]


def transfer_config(connectors: list[KvConnector], worker: Worker) -> dict[str, Any]:
    """Return a worker's --kv-transfer-config. Several connectors go through MultiConnector."""
    configs = [connector.config(worker) for connector in connectors]
    if len(configs) == 1:
        return configs[0]
    role = "kv_both"
    for connector, config in zip(connectors, configs, strict=True):
        if connector.transfers:  # At most one does.
            role = config["kv_role"]
    return {
        "kv_connector": "MultiConnector",
        "kv_role": role,
        "kv_connector_extra_config": {"connectors": configs},
    }
