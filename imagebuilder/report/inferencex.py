"""InferenceX's aggregate JSON: a list with one object a measurement. Its times are in seconds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from imagebuilder.model.result import Pool
from imagebuilder.report.rows import Row

_AGENTIC_STATISTICS = {"mean": "mean", "p50": "median", "p75": "p75", "p90": "p90", "p95": "p95", "std": "std"}
_NO_POOL = Pool(gpus=0, workers=0, tp=0, ep=0)


@dataclass
class Aggregate:
    """The entries to write, and notes on what was left out or is incomplete."""

    entries: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def aggregate(rows: list[Row]) -> Aggregate:
    """Turn rows into InferenceX's entries.

    The format has no field for a mark, so a marked result is left out rather than passed off as a good one.
    """
    found = Aggregate()
    for row in rows:
        where = f"{row.run.name} {row.name}".strip()
        reason = " and ".join(row.marks) or _lacking(row)
        if reason:
            found.notes.append(f"{where} is left out of InferenceX's JSON: {reason}")
            continue
        entry = _entry(row)
        found.entries.append(entry)
        unknown = [key for key in ("model", "infmax_model_prefix", "framework", "precision") if not entry[key]]
        if unknown:
            note = f"the recipe {row.run.result.recipe} gives nothing for InferenceX's {', '.join(unknown)}"
            if note not in found.notes:
                found.notes.append(note)
    return found


def _lacking(row: Row) -> str | None:
    """Return why the format cannot hold this row, or None if it can."""
    if row.measurement.total_tokens_per_s is None or row.measurement.output_tokens_per_s is None:
        return "it measured no token throughput"
    if row.measurement.completed is None or row.measurement.failed is None:
        return "its failed requests were not counted"
    if not row.concurrency:
        return "its concurrency is not known"
    if not row.cell.gpus or not all(pool.gpus for pool in row.cell.pools.values()):
        return "the format's rates are per GPU, and it used none"
    if not _fixed_length(row) and row.metrics.format != "aiperf":
        return "its recipe gives no isl and osl"
    return None


def _fixed_length(row: Row) -> bool:
    return str(row.about("isl")).isdecimal() and str(row.about("osl")).isdecimal()


def _entry(row: Row) -> dict[str, Any]:
    pools = row.cell.pools
    disaggregated = "prefill" in pools and "decode" in pools
    # The server's image is taken to be the one for the measured hardware with the most components.
    served = max(row.images.values(), key=lambda image: (image.hardware == row.built_for, len(image.components)))
    entry: dict[str, Any] = {
        "hw": row.hardware,
        "conc": row.concurrency,
        "image": served.registry_reference or served.image_id,
        "model": row.model,
        "infmax_model_prefix": row.about("model-prefix"),
        "framework": row.about("framework"),
        "precision": row.about("precision"),
        "spec_decoding": row.about("spec-decoding") or "none",
        "disagg": disaggregated,
        "is_multinode": disaggregated or row.cell.nodes > 1,
    }
    if router := row.about("router"):
        entry["router"] = _versioned(row, router)
    if transfer := row.about("kv-transfer"):
        entry["kv_p2p_transfer"] = transfer
    if disaggregated:
        prefill, decode = pools["prefill"], pools["decode"]
    else:
        # A lone pool stands as the prefill pool.
        prefill = next(iter(pools.values()), Pool(gpus=row.cell.gpus, tp=row.cell.gpus))
        decode = _NO_POOL
    if entry["is_multinode"]:
        for role, pool in (("prefill", prefill), ("decode", decode)):
            entry |= {f"{role}_{key}": value for key, value in _sizes(pool).items()}
            entry |= {f"{role}_num_workers": pool.workers, f"num_{role}_gpu": pool.gpus}
    else:
        entry |= _sizes(prefill)
    entry |= _measured(row, prefill, decode)
    entry["imagebuilder"] = {"run_id": row.run.result.run_id, "image_ids": _image_ids(row)}
    return entry


def _measured(row: Row, prefill: Pool, decode: Pool) -> dict[str, Any]:
    """Return the rates and latencies, in the fixed-length shape or else the agentic one."""
    total = row.measurement.total_tokens_per_s or 0
    output = row.measurement.output_tokens_per_s or 0
    rates = {"total": total, "input": total - output, "output": output}
    gpus = prefill.gpus + decode.gpus
    if _fixed_length(row):
        # Only this shape divides by role: the input by the prefill GPUs, and the output by the decode GPUs.
        divisors = {"total": gpus, "input": prefill.gpus, "output": decode.gpus or gpus}
        return _fixed(row, {name: rate / divisors[name] for name, rate in rates.items()})
    per_gpu = {name: rate / gpus for name, rate in rates.items()}
    return _both_roles(prefill, decode) | _agentic(row, rates, per_gpu)


def _image_ids(row: Row) -> dict[str, str]:
    return {target: image.image_id for target, image in row.images.items()}


def _sizes(pool: Pool) -> dict[str, Any]:
    """Return a pool's parallel sizes. With DP attention, `tp` is a worker's whole width: DEP8 is tp 8."""
    return {
        "tp": pool.tp * pool.dp,
        "pp": pool.pp,
        "dcp_size": pool.dcp,
        "pcp_size": pool.pcp,
        "ep": pool.ep,
        "dp_attention": "true" if pool.dp > 1 else "false",
    }


def _both_roles(prefill: Pool, decode: Pool) -> dict[str, Any]:
    """Return the sizes over both pools, which the agentic shape has on any number of nodes."""
    return {
        "tp": prefill.tp * prefill.dp + decode.tp * decode.dp,
        "ep": max(prefill.ep, decode.ep),
        "dp_attention": "true" if max(prefill.dp, decode.dp) > 1 else "false",
    }


def _versioned(row: Row, name: str) -> dict[str, Any]:
    """Name a component with its verified version, where InferenceX's own configs only declare one."""
    for image in row.images.values():
        for part in image.components:
            if name in (part.name, part.distribution):
                return {"name": name, "version": part.known_version or part.commit}
    return {"name": name}


def _offloading(row: Row) -> dict[str, Any]:
    backend = row.about("kv-offload")
    if not backend or backend == "none":
        return {"kv_offloading": "none", "kv_offload_backend": None, "allocated_cpu_dram_gb": 0}
    return {
        "kv_offloading": "dram",
        "kv_offload_backend": _versioned(row, backend),
        "allocated_cpu_dram_gb": row.about("offload-gb"),
    }


def _fixed(row: Row, per_gpu: dict[str, float]) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "isl": int(row.about("isl")),
        "osl": int(row.about("osl")),
        "tput_per_gpu": per_gpu["total"],
        "output_tput_per_gpu": per_gpu["output"],
        "input_tput_per_gpu": per_gpu["input"],
    }
    for name, statistics in row.measurement.latency_ms.items():
        for statistic, milliseconds in statistics.items():
            entry[f"{statistic}_{name}"] = milliseconds / 1000
            if name == "tpot" and statistic != "std" and milliseconds:
                entry[f"{statistic}_intvty"] = 1000 / milliseconds
    return entry


def _agentic(row: Row, rates: dict[str, float], per_gpu: dict[str, float]) -> dict[str, Any]:
    def seconds(name: str) -> dict[str, float]:
        found = {theirs: row.latency(name, ours) for theirs, ours in _AGENTIC_STATISTICS.items()}
        return {statistic: value / 1000 for statistic, value in found.items() if value is not None}

    measurement = row.measurement
    tpot = seconds("tpot")
    return {
        "scenario_type": "agentic-coding",
        **_offloading(row),
        "num_requests_total": (measurement.completed or 0) + (measurement.failed or 0),
        "num_requests_successful": measurement.completed,
        "request_metrics": {
            "qps": {"mean": measurement.requests_per_s},
            "latency": {
                "ttft": seconds("ttft"),
                "e2el": seconds("e2el"),
                # InferenceX fills both from AIPerf's inter-token latency.
                "itl": tpot,
                "tpot": tpot,
                "intvty": {key: 1 / value for key, value in tpot.items() if key != "std" and value},
            },
            "throughput": {
                **{name: {"tokens_per_second": rate} for name, rate in rates.items()},
                "duration_seconds": measurement.duration_s,
                "per_gpu": {f"{name}_tput_tps": rate for name, rate in per_gpu.items()},
            },
        },
    }
