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
    entries: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def aggregate(rows: list[Row]) -> Aggregate:
    """The format has no field for a mark, so a marked result is left out rather than passed off as a good one."""
    found = Aggregate()
    for row in rows:
        where = f"{row.run.name} {row.name}".strip()
        if reason := " and ".join(row.marks) or _lacking(row):
            found.notes.append(f"{where} is left out of InferenceX's JSON: {reason}")
            continue
        entry = _entry(row)
        found.entries.append(entry)
        if unknown := [key for key in ("model", "infmax_model_prefix", "framework", "precision") if not entry[key]]:
            note = f"the recipe {row.run.result.recipe} gives nothing for InferenceX's {', '.join(unknown)}"
            found.notes += [note] * (note not in found.notes)
    return found


def _lacking(row: Row) -> str | None:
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
    only = next(iter(pools.values()), Pool(gpus=row.cell.gpus, tp=row.cell.gpus))
    prefill, decode = (pools["prefill"], pools["decode"]) if disaggregated else (only, _NO_POOL)
    if entry["is_multinode"]:
        for role, pool in (("prefill", prefill), ("decode", decode)):
            entry |= {f"{role}_{key}": value for key, value in _sizes(pool).items()}
            entry |= {f"{role}_num_workers": pool.workers, f"num_{role}_gpu": pool.gpus}
    else:
        entry |= _sizes(only)
    total, output = row.measurement.total_tokens_per_s or 0, row.measurement.output_tokens_per_s or 0
    rates = {"total": total, "input": total - output, "output": output}
    gpus = prefill.gpus + decode.gpus
    if _fixed_length(row):
        # Only this shape divides by role: the input by the prefill GPUs, and the output by the decode GPUs.
        divisors = {"total": gpus, "input": prefill.gpus, "output": decode.gpus or gpus}
        entry |= _fixed(row, {name: rate / divisors[name] for name, rate in rates.items()})
    else:
        entry |= _both_roles(prefill, decode)
        entry |= _agentic(row, rates, {name: rate / gpus for name, rate in rates.items()})
    return entry | {"imagebuilder": {"run_id": row.run.result.run_id, "image_ids": _image_ids(row)}}


def _image_ids(row: Row) -> dict[str, str]:
    return {target: image.image_id for target, image in row.images.items()}


def _sizes(pool: Pool) -> dict[str, Any]:
    """With DP attention, InferenceX's `tp` is the whole width of a worker: DEP8 is tp 8, not tp 1."""
    return {
        "tp": pool.tp * pool.dp,
        "pp": pool.pp,
        "dcp_size": pool.dcp,
        "pcp_size": pool.pcp,
        "ep": pool.ep,
        "dp_attention": "true" if pool.dp > 1 else "false",
    }


def _both_roles(prefill: Pool, decode: Pool) -> dict[str, Any]:
    """The agentic shape has these on any number of nodes."""
    return {
        "tp": prefill.tp * prefill.dp + decode.tp * decode.dp,
        "ep": max(prefill.ep, decode.ep),
        "dp_attention": "true" if max(prefill.dp, decode.dp) > 1 else "false",
    }


def _versioned(row: Row, name: str) -> dict[str, Any]:
    """With the version that was verified, where InferenceX's own configs only declare one."""
    parts = (part for image in row.images.values() for part in image.components)
    found = next((part for part in parts if name in (part.name, part.distribution)), None)
    return {"name": name, **({"version": found.known_version or found.commit} if found else {})}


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

    measurement, offload, tpot = row.measurement, row.about("kv-offload"), seconds("tpot")
    offload = None if offload == "none" else offload
    return {
        "scenario_type": "agentic-coding",
        "kv_offloading": "dram" if offload else "none",
        "kv_offload_backend": _versioned(row, offload) if offload else None,
        "allocated_cpu_dram_gb": row.about("offload-gb") if offload else 0,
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
