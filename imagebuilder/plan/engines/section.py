"""What every engine's section has in common. An engine adds its commands in a subclass."""

from __future__ import annotations

from typing import Any, ClassVar, Generic

from imagebuilder.common.yaml import fail
from imagebuilder.model.plan import HttpProbe, Labels
from imagebuilder.plan.engines.layout import CLIENT_PORT, Cluster, Given, NodeShare, Worker, lay_out
from imagebuilder.plan.images import ImageRequirement, Images
from imagebuilder.plan.recipe.schema import Engine, RecipeBody
from imagebuilder.plan.recipe.scope import Scope
from imagebuilder.plan.recipe.values import join
from imagebuilder.plan.resources import Gpus, Ports
from imagebuilder.plan.templates import ProcessTemplate

_READY_SECONDS = 3600.0
_CPU_RANKS_PER_NODE = 1024


class EngineSection(Generic[Given]):
    """Lays a section's workers over nodes and GPUs, and expands them into process templates."""

    name: ClassVar[str]
    """The section's key. Expressions know it by this name too, and `after` all its workers."""
    components: ClassVar[tuple[str, ...]]
    """Patterns for the component or package that the image needs; any one will do."""

    def __init__(self, given: Given, body: RecipeBody, scope: Scope, ports: Ports, gpus: Gpus, images: Images) -> None:
        self.given = given
        self.scope = scope
        self.ports = ports
        self.images = images
        self.target = given.target or body.target
        _check_shape(self.name, body, given)
        if self.name in scope.variables:
            typed = next(name for name in scope.variables if name == self.name)
            fail(typed, f"{self.name!r} is a built-in name", "give the variable another")

        has_gpus = images.get(scope.string(self.target), self.target).has_gpus
        if not has_gpus:
            # Ranks are laid out like GPUs, but take none.
            # A node holds any number unless the recipe says.
            gpus = Gpus(gpus.per_node if body.gpus_per_node else _CPU_RANKS_PER_NODE)
        prefill_first = dict(sorted(given.roles.items(), key=lambda role: role[0] != "prefill"))
        workers = lay_out(prefill_first, scope, gpus)
        self.cluster = Cluster(self.name, given, scope, ports, workers, has_gpus)

    def expand(self, labels: Labels) -> list[ProcessTemplate]:
        """Return the section's processes, fill in the labels, and define its name for expressions."""
        templates = self.templates()
        pools = {worker.role: worker.pool for worker in self.cluster.workers}
        labels.pools = pools
        labels.framework = self.name
        if self.cluster.is_disaggregated:
            labels.framework += "-disagg"
        if self.given.router:
            labels.router = f"{self.name}-router"
        self.label(labels)

        names: dict[str, Any] = {
            "url": join("http://localhost:", self.ports.reserve(CLIENT_PORT)),
            "metrics_urls": self.metrics_urls(),
            "gpus": sum(pool.gpus for pool in pools.values()),
        }
        for role, pool in pools.items():
            names[role] = {"gpus": pool.gpus, "tp": pool.tp, "dp": pool.dp}
        self.scope.names[self.name] = names
        return templates

    def templates(self) -> list[ProcessTemplate]:
        """Return the workers' processes, and whatever stands beside or in front of them."""
        raise NotImplementedError

    def label(self, labels: Labels) -> None:
        """Add what reports should say of this engine's own settings."""
        raise NotImplementedError

    def metrics_urls(self) -> list[Any]:
        """Return where the workers offer their metrics."""
        return [join(self.cluster.url(worker), "/metrics") for worker in self.cluster.workers]

    def worker_template(self, worker: Worker, part: NodeShare, gpus: list[int]) -> ProcessTemplate:
        """Return one of a worker's processes, as yet without a command."""
        name = worker.role
        if worker.pool.workers > 1:
            name += f"-{worker.index}"
        return ProcessTemplate(
            name=name,
            role=worker.role,
            groups=(self.name,),
            command=[],
            settings=[self.given, worker.given],
            node=part.node,
            gpus=gpus,
            needs=[ImageRequirement(f"the `{self.name}` section", self.components, self.given)],
        )

    def place_in_worker(self, template: ProcessTemplate, worker: Worker, position: int) -> None:
        """Name a process that serves one of its worker's nodes. The first has the API, and tells of readiness."""
        if len(worker.parts) > 1:
            template.name += f"-node{position}"
        template.can_be_probed = position == 0
        if template.can_be_probed:
            template.ready = [HttpProbe(self.cluster.api_port(worker).port, "/health")]
            template.timeout = _READY_SECONDS


def _check_shape(name: str, body: RecipeBody, given: Engine) -> None:
    if body.model is None:
        fail([given, body.target], f"`{name}` needs a `model`", "add `model: {name: …}`")
    if set(given.roles) not in ({"serve"}, {"prefill", "decode"}):
        found = ", ".join(given.roles) or "none"
        fail(
            [given.roles, given, body.target],
            f"the roles are `serve`, or `prefill` and `decode`; found {found}",
        )
