"""The patches of kimik27-mi355x on the real files, from PyPI: each fault shows before them, and not after.

The target has vLLM 0.24.0, and a commit of LMCache from between 0.5.1 and 0.5.2.
"""

import functools
import json
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from tests.integration.targets import connector_code
from tests.integration.targets.connector_code import CONNECTORS, Modules, extra_config_of_defaults
from tests.integration.targets.sdists import unpack_sdist
from tests.support.engine import run_program
from tests.support.shipped import ROOT, shipped_component
from tests.unit.plan.planning import binding, shipped_plan

pytestmark = pytest.mark.heavy

ADAPTERS = "lmcache.integration.vllm"
BLOCK, CHUNK = 16, 256
around_the_pin = pytest.mark.parametrize("lmcache", ["0.5.1", "0.5.2"])


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    @functools.cache
    def unpacked(name, version, patched=False):
        folder = tmp_path_factory.mktemp(name)
        unpack_sdist(name, version, folder)
        for patch in shipped_component("kimik27-mi355x", name)["patches"] if patched else ():
            run_program(["git", "-C", folder, "apply", ROOT / patch])
        return folder

    return unpacked


class Node:
    """vLLM's real MultiConnector over a mock of NIXL and LMCache's real connector, as the scheduler calls them."""

    def __init__(self, vllm, lmcache, *, in_nixl=0, in_lmcache=0, dcp=1):
        self.modules = modules = Modules()
        self.base = modules.load(vllm, f"{CONNECTORS}.base")
        modules.load(vllm, f"{CONNECTORS}.metrics")
        self.module = modules.load(vllm, f"{CONNECTORS}.multi_connector")
        modules.load(lmcache, "lmcache.v1.multiprocess.group_view")
        modules.load(lmcache, f"{ADAPTERS}.kv_cache_groups")
        modules.load(lmcache, f"{ADAPTERS}.vllm_multi_process_adapter")
        self.lmcache_module = modules.load(lmcache, f"{ADAPTERS}.lmcache_mp_connector")
        server = Mock(lmcache_tokens_per_chunk=CHUNK, check_lookup_result=lambda _: in_lmcache)
        self.lmcache_module.LMCacheMPSchedulerAdapter = Mock(return_value=server)
        self.lmcache_module.LMCacheMPWorkerAdapter = Mock()
        self.lmcache_module.mla_enabled = lambda _: True
        self.dcp = dcp
        self.lmcache = self.lmcache_connector("SCHEDULER")
        self.nixl = Mock(get_num_new_matched_tokens=lambda *_: (in_nixl, bool(in_nixl)))
        self.multi = object.__new__(self.module.MultiConnector)
        vars(self.multi).update(_connectors=[self.nixl, self.lmcache], _requests_to_connector={}, _extra_async_saves={})
        self.request = Mock(request_id="r", all_token_ids=list(range(4096)), cache_salt="", kv_transfer_params={})

    def lmcache_connector(self, role, rank=0):
        sizes = {"world_size": 8, "tensor_parallel_size": 8, "pipeline_parallel_size": 1, "data_parallel_size": 1}
        config = MagicMock(
            parallel_config=SimpleNamespace(rank=rank, decode_context_parallel_size=self.dcp, **sizes),
            cache_config=SimpleNamespace(block_size=BLOCK),
            kv_transfer_config=extra_config_of_defaults(),
        )
        group = SimpleNamespace(kv_cache_spec=SimpleNamespace(block_size=BLOCK), layer_names=["layer"])
        caches = SimpleNamespace(kv_cache_groups=[group])
        return self.lmcache_module.LMCacheMPConnector(config, self.base.KVConnectorRole[role], caches)

    def admit(self, block_ids):
        tokens, _ = self.multi.get_num_new_matched_tokens(self.request, 0)
        blocks = Mock(get_block_ids=lambda: (block_ids,), new_empty=lambda: Mock(get_block_ids=lambda: ([],)))
        self.multi.update_state_after_alloc(self.request, blocks, tokens)

    def step(self, tokens=0, more_blocks=None):
        """What LMCache is told to do: its direction, first and last token, and blocks."""
        running = ["r"] if more_blocks else []
        output = SimpleNamespace(
            scheduled_new_reqs=[SimpleNamespace(req_id="r")] if tokens and not running else [],
            scheduled_cached_reqs=SimpleNamespace(req_ids=running, new_block_ids=[(more_blocks,)], resumed_req_ids=()),
            num_scheduled_tokens={"r": tokens},
        )
        requests = self.multi.build_connector_meta(output).metadata[1].requests
        return [(each.direction, each.op.start, each.op.end, each.op.block_ids[0]) for each in requests]


def node(tree, vllm="0.24.0", lmcache="0.5.1", *, patched=False, **state):
    return Node(tree("vllm", vllm, patched), tree("lmcache", lmcache, patched), **state)


FIRST_BLOCKS, LATER_BLOCKS = list(range(100, 116)), list(range(200, 216))


def stored_by_a_prefill_in_two_steps(prefill):
    prefill.admit(FIRST_BLOCKS)
    return prefill.step(CHUNK) + prefill.step(CHUNK, LATER_BLOCKS)


@around_the_pin
def test_lmcache_stores_each_chunk_from_its_own_blocks(tree, lmcache):
    right = [("STORE", 0, CHUNK, FIRST_BLOCKS), ("STORE", CHUNK, 2 * CHUNK, LATER_BLOCKS)]
    assert stored_by_a_prefill_in_two_steps(node(tree, lmcache=lmcache)) == [("STORE", 0, CHUNK, LATER_BLOCKS)]
    assert stored_by_a_prefill_in_two_steps(node(tree, lmcache=lmcache, patched=True)) == right
    assert stored_by_a_prefill_in_two_steps(node(tree, "0.26.0", lmcache)) == right


@around_the_pin
def test_lmcache_loads_only_what_it_was_chosen_for(tree, lmcache):
    def loaded(**how):
        decode = node(tree, lmcache=lmcache, in_lmcache=CHUNK, **how)
        decode.admit(FIRST_BLOCKS)
        return decode.step()

    assert loaded(in_nixl=CHUNK) == [("RETRIEVE", 0, CHUNK, [])]
    assert loaded(in_nixl=CHUNK, patched=True) == []
    assert loaded(in_nixl=0, patched=True) == [("RETRIEVE", 0, CHUNK, FIRST_BLOCKS)]


def test_transfer_parameters_need_no_patch_since_lmcache_0_5_1(tree):
    def finish(lmcache):
        prefill = node(tree, lmcache=lmcache)
        prefill.request.kv_transfer_params = {"do_remote_decode": True}
        prefill.nixl.request_finished.return_value = (True, {"remote_block_ids": FIRST_BLOCKS})
        prefill.admit(FIRST_BLOCKS)
        return prefill.multi.request_finished(prefill.request, FIRST_BLOCKS)[1]

    with pytest.raises(RuntimeError, match="Only one connector can produce KV transfer params"):
        finish("0.5.0")
    assert finish("0.5.1") == finish("0.5.2") == {"remote_block_ids": FIRST_BLOCKS}


def test_a_child_without_metrics_does_not_end_the_server(tree):
    def observed(**how):
        nixl = Mock()
        metrics = node(tree, **how).module.MultiKVConnectorPromMetrics(MagicMock(), MagicMock(), [], {}, {"Nixl": nixl})
        metrics.observe({"Other": {"data": 1}, "Nixl": {"data": 2}})
        return nixl.observe.call_args.args

    with pytest.raises(AssertionError, match="Other is not contained"):
        observed()
    assert observed(patched=True) == (2, 0)


@around_the_pin
def test_under_dcp_each_rank_stores_its_share_of_the_right_blocks(tree, lmcache):
    """With DCP8 a block stands for 8 × 16 tokens, so a chunk is two blocks."""

    def first_chunk(prefill):
        prefill.admit(FIRST_BLOCKS)
        return prefill.step(CHUNK)

    def writers(prefill):
        for rank in range(8):
            prefill.lmcache_connector("WORKER", rank)
        ranks = [call.kwargs["parallel_strategy"] for call in prefill.lmcache_module.LMCacheMPWorkerAdapter.mock_calls]
        return [rank.kv_worker_id for rank in ranks if rank.is_kv_writer]

    def tokens_a_block_as_told_to_the_server(prefill):
        layer = (SimpleNamespace(engine_group_idx=0), [0])
        prefill.modules["lmcache.v1.kv_layer_groups"] = Mock(group_layers_by_identity=lambda *_: [layer])
        formats = Mock(normalize_and_discover_per_layer_formats=lambda *_: ([None], [None]))
        prefill.modules["lmcache.v1.gpu_connector.utils"] = formats
        prefill.lmcache_module.apply_kv_cache_group_edits = lambda _, caches: caches
        worker = prefill.lmcache_connector("WORKER")
        worker.register_kv_caches({"layer": None})
        return worker.worker_adapter.register_kv_caches.call_args.kwargs["engine_group_infos"][0].tokens_per_block

    def seen(prefill):
        return first_chunk(prefill), writers(prefill), tokens_a_block_as_told_to_the_server(prefill)

    as_without_dcp = ([("STORE", 0, CHUNK, FIRST_BLOCKS)], [0], BLOCK)
    assert seen(Node(tree("vllm", "0.24.0", True), tree("lmcache", lmcache, False), dcp=8)) == as_without_dcp
    assert seen(node(tree, lmcache=lmcache, patched=True, dcp=1)) == as_without_dcp
    right = ([("STORE", 0, CHUNK, FIRST_BLOCKS[:2])], list(range(8)), 8 * BLOCK)
    assert seen(node(tree, lmcache=lmcache, patched=True, dcp=8)) == right


def test_ucx_gets_the_error_handling_that_the_recipe_asks_for(tree, tmp_path):
    """With the real NIXL of RIXL's age. Shared memory stands for ROCm's transports: it cannot handle a peer's failure."""
    run_program([sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, "nixl-cu12==0.10.1"])
    (deployment,) = shipped_plan("kimik27-mi355x-1p1d").deployments
    decode = next(process for process in deployment.processes() if process.name == "decode")
    asked = {name: value for name, value in binding(deployment).environment(decode).items() if name.startswith("NIXL_")}

    def start(patched, variables):
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "UCX_TLS": "self,shm", **variables}
        command = [sys.executable, connector_code.__file__, tree("vllm", "0.24.0", patched)]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    for failed in (start(False, asked), start(True, {})):
        assert failed.returncode and "no active messages transport" in failed.stdout + failed.stderr
    settings = json.loads(start(True, asked).stdout.splitlines()[-1])
    assert (settings["ucx_error_handling_mode"], settings["num_threads"]) == ("none", "4")
