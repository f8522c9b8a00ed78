"""Deriving the commands of a recipe's `sglang` section."""

from __future__ import annotations

from typing import Any

from imagebuilder.common.errors import suggest
from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import CountProbe, HttpProbe, Labels, Placeholder
from imagebuilder.plan.engines.layout import CLIENT_PORT, Worker
from imagebuilder.plan.engines.router import router_template
from imagebuilder.plan.engines.section import EngineSection
from imagebuilder.plan.environment import Layer
from imagebuilder.plan.images import ImageRequirement
from imagebuilder.plan.processes import spelling
from imagebuilder.plan.recipe.schema import Server, Sglang
from imagebuilder.plan.recipe.values import join
from imagebuilder.plan.resources import address
from imagebuilder.plan.templates import ProcessTemplate

# Each with the components that provide it.
_TRANSFERS = {"mooncake": ("mooncake", "mooncake-*"), "nixl": ("nixl", "nixl-*", "rixl"), "mori": ("mori", "amd-mori")}
# With data-parallel attention, SGLang also takes the six ports above the one that its ranks meet at.
_RENDEZVOUS_PORTS = 7
# The last two are of older releases.
_SPREAD_EXPERTS = ("moe-a2a-backend", "enable-ep-moe", "enable-deepep-moe")
# A recipe that set one of these would make the layout, and the report's GPU counts, untrue.
# Each starts as null, which writes nothing. Those that get a value are written in this order.
_RESERVED = dict.fromkeys(
    (
        *("model-path", "model", "served-model-name", "port", "tensor-parallel-size", "tp-size"),
        *("pipeline-parallel-size", "pp-size", "decode-context-parallel-size", "dcp-size"),
        *("attn-dp-size", "attention-data-parallel-size", "data-parallel-size", "dp-size", "enable-dp-attention"),
        *("expert-parallel-size", "ep-size", "ep", "nnodes", "node-rank", "dist-init-addr", "nccl-init-addr"),
        *("disaggregation-mode", "disaggregation-transfer-backend", "disaggregation-bootstrap-port"),
    )
)


class SglangSection(EngineSection[Sglang]):
    """One server on each node of each worker, and SGLang's router."""

    name = "sglang"
    components = ("sglang",)

    def templates(self) -> list[ProcessTemplate]:
        """Return the workers, and the router."""
        workers = self.cluster.workers
        if len(workers) > 1 and self.given.router is None:
            fail(self.given.roles, f"{len(workers)} workers need something in front", "add `router: {}`")
        templates = [self._server(worker, position) for worker in workers for position in range(len(worker.parts))]
        if self.given.router:
            templates.append(self._router(self.given.router))
        return templates

    def label(self, labels: Labels) -> None:
        """Name what carries KV."""
        labels.kv_transfer = self._transfer()

    def _transfer(self) -> str | None:
        """Return what carries KV from prefill to decode, if there are those roles."""
        typed = self.given.transfer
        if not self.cluster.is_disaggregated:
            if typed:
                fail(typed, "`transfer` carries KV from prefill to decode, and the recipe does not have those roles")
            return None
        name = self.scope.string(typed or "mooncake").lower()
        if name not in _TRANSFERS:
            fail(typed, f"unknown transfer {name!r}", suggest(name, _TRANSFERS))
        return name

    def _server(self, worker: Worker, position: int) -> ProcessTemplate:
        part = worker.parts[position]
        template = self.worker_template(worker, part, self.cluster.visible(part.gpus))
        self.place_in_worker(template, worker, position)
        # Older images have no `sglang serve`.
        template.command = ["python3", "-m", "sglang.launch_server"]
        model = self.scope.names["model"]
        options: dict[str, Any] = {**_RESERVED, **self._sizes(worker)}
        options["model-path"] = model["path"]
        options["served-model-name"] = model["served_as"]
        options["port"] = self.cluster.api_port(worker)
        if len(worker.parts) > 1:
            options["nnodes"] = len(worker.parts)
            options["node-rank"] = position
        # Left to itself, it would count these ports from its API's, and nobody would keep them free.
        if len(worker.parts) > 1 or worker.pool.dp > 1:
            port = self.ports.reserve(worker.port_name("dist_init"), _RENDEZVOUS_PORTS)
            options["dist-init-addr"] = join(address(worker.head.node), ":", port)
        if transfer := self._transfer():
            options["disaggregation-mode"] = worker.role
            options["disaggregation-transfer-backend"] = transfer
            template.needs.append(ImageRequirement("the KV transfer", _TRANSFERS[transfer], self.given))
        if worker.role == "prefill":
            options["disaggregation-bootstrap-port"] = self._bootstrap_port(worker)
        template.derived = options
        template.defaults = {"host": "0.0.0.0"}
        template.env.append(Layer("connector", {"SGLANG_HOST_IP": address(part.node)}, where=self.name))
        return template

    def _sizes(self, worker: Worker) -> dict[str, Any]:
        """Return a worker's parallel sizes. To SGLang, its data-parallel ranks lie within its tensor-parallel size."""
        pool = worker.pool
        sizes: dict[str, Any] = {"tensor-parallel-size": pool.tp * pool.dp}
        if pool.pp > 1:
            sizes["pipeline-parallel-size"] = pool.pp
        if pool.dcp > 1:
            sizes["decode-context-parallel-size"] = pool.dcp
        if pool.dp > 1 and self._has_attn_dp_size(worker):
            sizes["attn-dp-size"] = pool.dp
        elif pool.dp > 1:
            sizes |= {"data-parallel-size": pool.dp, "enable-dp-attention": True}
        if pool.ep > 1:
            sizes["expert-parallel-size"] = pool.ep
        elif pool.tp * pool.dp > 1:
            self._check_experts_stay_whole(worker)
        return sizes

    def _has_attn_dp_size(self, worker: Worker) -> bool:
        """Return whether its SGLang is new enough to have deprecated --enable-dp-attention."""
        target = worker.given.target or self.target
        return not self.images.get(self.scope.string(target), target).is_older("sglang", "0.5.23")

    def _check_experts_stay_whole(self, worker: Worker) -> None:
        """Refuse a back end that spreads the experts by itself, since reports would say that they were not."""
        flags = [*self.given.flags.items(), *worker.given.flags.items()]
        for key, (name, typed) in {spelling(name): (name, value) for name, value in flags}.items():
            # SGLang's parser takes the start of an option for all of it.
            spreads = any(option.startswith(key) for option in _SPREAD_EXPERTS)
            if spreads and self.scope.value(typed) not in (None, False, "none"):
                fail(name, f"--{key} spreads the experts over the GPUs", "add `expert-parallel: true` to the role")

    def _bootstrap_port(self, worker: Worker) -> Placeholder:
        """Return the port at which decode workers ask a prefill worker where its ranks are."""
        return self.ports.reserve(worker.port_name("bootstrap"))

    def _router(self, given: Server) -> ProcessTemplate:
        cluster = self.cluster
        command: list[Any] = ["python3", "-m", "sglang_router.launch_router"]
        if cluster.is_disaggregated:
            command.append("--pd-disaggregation")
            for worker in cluster.of("prefill"):
                command += ["--prefill", cluster.url(worker), self._bootstrap_port(worker)]
            for worker in cluster.of("decode"):
                command += ["--decode", cluster.url(worker)]
        router = router_template(cluster, given, command)
        # It answers /health before it has taken on any worker, and /readiness from the first.
        lists_all = CountProbe(CLIENT_PORT, "/workers", "workers", {}, len(cluster.workers))
        router.ready = [lists_all, HttpProbe(CLIENT_PORT, "/readiness")]
        return router
