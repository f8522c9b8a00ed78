"""KV connectors: each one's JSON, its environment, and the server that it brings."""

from __future__ import annotations

from typing import Any, ClassVar

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail, overlay
from imagebuilder.model.plan import AliveProbe, HttpProbe
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.processes import GENERATED_FOLDER
from imagebuilder.plan.recipe.schema import Connector, Server
from imagebuilder.plan.recipe.values import join, separated
from imagebuilder.plan.resources import address
from imagebuilder.plan.templates import ProcessTemplate
from imagebuilder.plan.vllm.layout import CLIENT_PORT, Cluster, NodeShare, Worker

LOOPBACK = "127.0.0.1"
_KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}


class KvConnector:
    name: ClassVar[str]
    components: ClassVar[tuple[str, ...]]
    transfers: ClassVar[bool]
    """It carries KV from prefill to decode. The others offload it to host memory."""

    def __init__(self, asked_at: str, given: Connector, cluster: Cluster) -> None:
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
            fail(asked_at, f"{self.name} needs `size-gb`: the host memory that it may take on each node")

    def json(self, worker: Worker) -> dict[str, Any]:
        config = overlay(self.derived(worker), self.given.options)
        return overlay(config, {"kv_connector_extra_config": self.given.config}) if self.given.config else config

    def derived(self, worker: Worker) -> dict[str, Any]:
        raise NotImplementedError

    def equip(self, draft: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        """Add to one of a worker's processes, and give its variables."""
        return {}

    def servers(self) -> list[ProcessTemplate]:
        return []

    @property
    def size_gb(self) -> float:
        return self.cluster.scope.number(self.given.size_gb, "`size-gb`")

    @property
    def settings(self) -> Server:
        return self.given.server or Server()


class Moriio(KvConnector):
    name, components, transfers = "moriio", ("mori", "amd-mori"), True

    def __init__(self, asked_at: str, given: Connector, cluster: Cluster) -> None:
        super().__init__(asked_at, given, cluster)
        if cluster.given.router is None:
            fail(asked_at, "moriio finds its peers through vllm-router", "add `router: {}`")
        prefill, decode = (cluster.of(role)[0].pool for role in _KV_ROLES)
        is_wide = any(pool.tp > 1 and pool.dp > 1 for pool in (prefill, decode))
        if is_wide and (prefill.tp, prefill.dp) != (decode.tp, decode.dp):
            found = f"prefill is tp {prefill.tp} × dp {prefill.dp}, decode tp {decode.tp} × dp {decode.dp}"
            fail(asked_at, f"with both tp and dp above 1, moriio needs equal pools: {found}")

    def derived(self, worker: Worker) -> dict[str, Any]:
        def own(stem: str, count: int = 1) -> Any:
            return join(self.ports.claim(worker.port_name(stem), count))

        ranks = worker.pool.tp * worker.pool.dp  # Each adds its own number to the handshake and notify ports.
        peers = self.cluster.of("decode" if worker.role == "prefill" else "prefill")
        peer_nodes = dict.fromkeys(part.node for peer in peers for part in peer.parts)
        return {
            "kv_connector": "MoRIIOConnector",
            "kv_role": _KV_ROLES[worker.role],
            "kv_port": own("kv"),
            "kv_connector_extra_config": {
                "proxy_ip": address(0),
                "proxy_port": join(self.ports.claim(CLIENT_PORT)),
                "proxy_ping_port": join(self.ports.claim("discovery")),
                "http_port": join(self.cluster.api_port(worker)),
                "local_ping_port": own("ping"),
                "handshake_port": own("handshake", ranks),
                "notify_port": own("notify", ranks),
                "moriio_pod_hosts": separated(map(address, peer_nodes), ","),
            },
        }

    def equip(self, draft: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        # Memory from expandable segments cannot be registered for RDMA.
        return dict.fromkeys(("PYTORCH_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF"), "expandable_segments:False")


class Nixl(KvConnector):
    name, components, transfers = "nixl", ("nixl", "nixl-*", "rixl"), True
    next_offset = 0

    def derived(self, worker: Worker) -> dict[str, Any]:
        role = "kv_both" if self.cluster.given.dynamo else _KV_ROLES[worker.role]
        return {"kv_connector": "NixlConnector", "kv_role": role}

    def equip(self, draft: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        # vLLM adds the data-parallel rank to this port, so a neighbour on the node must start beyond that.
        is_first = part is worker.head and draft.gpus[:1] == part.gpus[:1]
        if is_first and part.seat:
            self.next_offset += max(other.pool.dp for other in self.cluster.workers) - 1
        port = self.ports.at("nixl", self.next_offset, worker.pool.dp)
        self.next_offset += 1
        host = address(draft.node)
        return {"VLLM_HOST_IP": host, "VLLM_NIXL_SIDE_CHANNEL_HOST": host, "VLLM_NIXL_SIDE_CHANNEL_PORT": port}


class Lmcache(KvConnector):
    name, components, transfers = "lmcache", ("lmcache",), False

    def derived(self, worker: Worker) -> dict[str, Any]:
        return {
            "kv_connector": "LMCacheMPConnector",
            "kv_connector_module_path": "lmcache.integration.vllm.lmcache_mp_connector",
            "kv_role": "kv_both",
            "kv_connector_extra_config": {"lmcache.mp.port": self.ports.claim("lmcache")},
        }

    def equip(self, draft: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        draft.waits_for.append(self._name(draft.node))
        return {}

    def _name(self, node: int) -> str:
        return f"lmcache-{node}" if len(self.cluster.gpus_by_node()) > 1 else "lmcache"

    def servers(self) -> list[ProcessTemplate]:
        """One a node. It maps the workers' KV buffers, so it sees their GPUs."""
        ports = {"port": self.ports.claim("lmcache"), "http-port": self.ports.claim("lmcache_http")}
        return [
            ProcessTemplate(
                name=self._name(node),
                role="lmcache",
                command=["lmcache", "server"],
                settings=[self.settings],
                node=node,
                gpus=gpus if self.cluster.has_gpus else [],
                derived={**ports, "l1-size-gb": self.size_gb},
                defaults={"host": LOOPBACK},
                needs=[self.need],
                ready=[HttpProbe("lmcache_http", "/healthcheck")],
            )
            for node, gpus in self.cluster.gpus_by_node().items()
        ]


class Mooncake(KvConnector):
    name, components, transfers = "mooncake", ("mooncake", "mooncake-*"), False

    def derived(self, worker: Worker) -> dict[str, Any]:
        return {"kv_connector": "MooncakeStoreConnector", "kv_role": "kv_both"}

    def equip(self, draft: ProcessTemplate, worker: Worker, part: NodeShare) -> dict[str, Any]:
        gpus = self.cluster.gpus_by_node()
        share = int(self.size_gb // len(gpus[part.node]))
        if not share:
            fail(self.given.size_gb, f"mooncake needs at least 1 GB for each of {len(gpus[part.node])} GPUs")
        store = {
            "mode": "embedded",
            "metadata_server": "P2PHANDSHAKE",
            "master_server_address": join(address(0) if len(gpus) > 1 else LOOPBACK, ":", self.ports.claim("mooncake")),
            "global_segment_size": f"{share}GB",
            "local_buffer_size": "2GB",
            "protocol": "tcp",
            "device_name": "",
            "enable_offload": False,
        }
        draft.files["mooncake.json"] = overlay(store, self.given.store)
        draft.waits_for.append("mooncake")
        return {"MOONCAKE_CONFIG_PATH": f"{GENERATED_FOLDER}/mooncake.json"}

    def servers(self) -> list[ProcessTemplate]:
        derived = {"port": self.ports.claim("mooncake"), "metrics_port": self.ports.claim("mooncake_metrics")}
        master = ProcessTemplate(
            name="mooncake", role="mooncake", command=["mooncake_master"], settings=[self.settings]
        )
        master.derived, master.needs, master.ready = derived, [self.need], [AliveProbe(10)]
        return [master]


CONNECTORS: dict[str, type[KvConnector]] = {kind.name: kind for kind in (Moriio, Nixl, Lmcache, Mooncake)}


def connectors_of(cluster: Cluster) -> list[KvConnector]:
    given = cluster.given.connectors
    for name in given:
        if name not in CONNECTORS:
            hint = f"{suggest(name, CONNECTORS)} (for another, give the flag kv-transfer-config yourself)"
            fail(name, f"unknown connector {name!r}", hint)
        if CONNECTORS[name].transfers and not cluster.is_disaggregated:
            fail(name, f"{name} carries KV from prefill to decode, and the recipe does not have those roles")
    if sum(CONNECTORS[name].transfers for name in given) > 1:
        fail(given, "only one connector can carry KV from prefill to decode")
    return [CONNECTORS[name](name, connector, cluster) for name, connector in given.items()]


def transfer_config(connectors: list[KvConnector], worker: Worker) -> dict[str, Any]:
    children = [connector.json(worker) for connector in connectors]
    if len(children) == 1:
        return children[0]
    roles = (child["kv_role"] for child, connector in zip(children, connectors, strict=True) if connector.transfers)
    config = {"connectors": children}
    return {"kv_connector": "MultiConnector", "kv_role": next(roles, "kv_both"), "kv_connector_extra_config": config}
