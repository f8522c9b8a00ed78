"""Running single files of vLLM and LMCache, with mocks for the torch, GPUs and servers that they import.

As a program, it starts vLLM's NIXL worker from the tree that it is given, and prints the UCX back end's settings.
"""

import builtins
import json
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock, Mock

CONNECTORS = "vllm.distributed.kv_transfer.kv_connector.v1"
NOT_MOCKED = {*sys.stdlib_module_names, "msgspec"}


class Modules(dict):
    """By name, those that are real. Every other import of theirs is a mock."""

    def load(self, tree, name):
        module = ModuleType("builtins")  # a dataclass looks its module up by name
        module.__builtins__ = {**vars(builtins), "__import__": self._import}
        path = Path(tree, *name.split(".")).with_suffix(".py")
        exec(compile(path.read_text(), path, "exec", dont_inherit=True), vars(module))
        self[name] = module
        return module

    def _import(self, name, *arguments):
        if name.partition(".")[0] in NOT_MOCKED:
            return builtins.__import__(name, *arguments)
        return self.setdefault(name, MagicMock(name=name))


def extra_config_of_defaults():
    return Mock(get_from_extra_config=lambda _key, default: default)


class _AgentIsMade(Exception):
    pass


def ucx_settings(tree):
    sys.modules["torch"] = sys.modules["numpy"] = MagicMock()
    from nixl_cu12 import _api

    nixl = SimpleNamespace(NixlWrapper=_api.nixl_agent, nixl_agent_config=_api.nixl_agent_config)
    module = Modules({"vllm.distributed.nixl_utils": nixl}).load(tree, f"{CONNECTORS}.nixl.base_worker")
    # The worker asks for its rank once it has its agent, and for a GPU after that.
    module.get_tensor_model_parallel_rank = Mock(side_effect=_AgentIsMade)
    worker = object.__new__(module.NixlBaseConnectorWorker)
    config = MagicMock(kv_transfer_config=extra_config_of_defaults())
    try:
        worker.__init__(config, "engine", MagicMock(kv_cache_groups=[]))
    except _AgentIsMade:
        return worker.nixl_wrapper.get_backend_params("UCX")


if __name__ == "__main__":
    print(json.dumps(ucx_settings(sys.argv[1])))
