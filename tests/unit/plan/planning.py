"""Planning recipes without a child process, which would cost more than the planning."""

import re
import textwrap
from pathlib import Path

import pytest

from imagebuilder.common.errors import BadInput
from imagebuilder.model.plan import Binding
from imagebuilder.model.project import Project
from imagebuilder.model.site import Site, Slurm, find_site
from imagebuilder.plan import make_plan
from imagebuilder.plan.recipe.files import load_recipe, recipe_names
from tests.support.cli import imagebuilder

ROOT = Path(__file__).parents[3]
# kimik3-mi300x-mori only names another image, and is compared with kimik3-mi300x.
KIMI = [name for name in recipe_names(Project(ROOT)) if name.startswith("kimi") and not name.endswith("-mori")]
MODELS = ("moonshotai/Kimi-K3", "Inferact/Kimi-K3-DSpark", "amd/Kimi-K2.7-Code-MXFP4", "nvidia/Kimi-K2.5-NVFP4")
SGLANG = [name for name in recipe_names(Project(ROOT)) if name.startswith("sglang")]
BENCHMARK = "benchmark: {command: [client]}\n"
_COMPONENTS = ("vllm", "mori", "nixl", "lmcache", "mooncake", "vllm-router", "dynamo", "nats", "etcd")
_COMPONENTS += ("sglang", "sglang-router")


def shipped_plan(name, **site):
    models = {model: f"/weights/{model}" for model in (*MODELS, "Qwen/Qwen3-8B")}
    return make_plan(Project(ROOT), load_recipe(Project(ROOT), name), Site(slurm=Slurm(), models=models, **site))


def binding(deployment):
    """Nodes are IP0, IP1 and so on. A port gets its preferred number, or else one from 40000 up."""
    ports = {name: port.number or 40000 + 100 * at for at, (name, port) in enumerate(deployment.ports.items())}
    nodes = range(deployment.nodes)
    return Binding(run="RUN", addresses=[f"IP{n}" for n in nodes], hostnames=[f"host{n}" for n in nodes], ports=ports)


def bound(deployment):
    """Each process's argv by name; of several benchmarks, the last."""
    return {process.name: binding(deployment).argv(process) for process in deployment.processes()}


def options(argv):
    """Each option with the words after it; the words before the first are under ''."""
    found, name = {"": []}, ""
    for word in argv:
        if word.startswith("-") and word != "-m":
            assert word not in found, f"{word} is given twice"
            name = word
            found[name] = []
        else:
            found[name].append(word)
    return found


class Recipes:
    """A project with the targets `cpu`, `gpu` (every component), `bare` (vLLM alone) and `arm`, none of them locked."""

    def __init__(self, root):
        self.root = root
        self.project = Project(root)
        everything = "".join(f"[components.{name}]\nfrom-base = true\n" for name in _COMPONENTS)
        self.write("locks/cpu.toml", 'hardware = "cpu"\nbase = "base:1"\n[env]\nBAKED = "image"\n')
        self.write("locks/arm.toml", 'hardware = "cpu"\nplatform = "linux/arm64"\nbase = "base:1"\n')
        self.write("locks/gpu.toml", f'hardware = "h100"\nbase = "base:1"\n{everything}')
        self.write("locks/bare.toml", 'hardware = "h100"\nbase = "base:1"\n[components.vllm]\nfrom-base = true\n')

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def plan(self, text=None, **choices):
        if text is not None:
            self.write("recipes/r.yaml", text)
        return make_plan(self.project, load_recipe(self.project, "r"), find_site(self.project), **choices)

    def argv(self, text, **choices):
        return bound(self.plan(text, **choices).deployments[0])

    def refuses(self, text, pattern, kind=BadInput, **choices):
        with pytest.raises(kind) as caught:
            self.plan(text, **choices)
        said = f"{caught.value.message} {caught.value.hint}"
        assert re.search(pattern, said), said

    def dry_run(self, *arguments, expect=0, env=None):
        return imagebuilder("run", "r", "--dry-run", *arguments, cwd=self.root, expect=expect, env=env)
