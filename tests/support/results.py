"""Made-up results, for testing what reads them."""

from imagebuilder.common.digests import digest_of
from imagebuilder.model.result import CellResult, ImageRecord, Measurement, Metrics, NeedleProbe, Pool, Result
from imagebuilder.model.result_file import write_result
from imagebuilder.model.verdict import ComponentVerdict


def image(hardware="mi355x", verified=True, **components):
    """Each component is a version, or the fields of its verdict."""
    defaults = {"kind": "wheel", "patches": []}
    parts = [
        ComponentVerdict(name=name, **{**defaults, **({"version": fields} if isinstance(fields, str) else fields)})
        for name, fields in components.items()
    ]
    return ImageRecord(image_id=digest_of(repr(parts).encode()), hardware=hardware, verified=verified, components=parts)


def serving_cell(concurrency, speed=1.0, arm=None, client="vllm-bench", **fields):
    """At speed 1, a token takes 10 ms and one more for each request in flight."""
    tpot, ttft = (10 + concurrency) / speed, (100 + 50 * concurrency) / speed
    output = concurrency * 1000 / tpot
    measurement = Measurement(
        source="bench.json",
        model="acme/model",
        concurrency=concurrency,
        completed=10 * concurrency,
        failed=0,
        duration_s=60,
        requests_per_s=output / 1024,
        output_tokens_per_s=output,
        total_tokens_per_s=9 * output,
        latency_ms={
            "ttft": {"median": ttft, "p99": 3 * ttft},
            "tpot": {"mean": tpot, "median": tpot, "std": 0.0},
            "e2el": {"median": ttft + 1023 * tpot},
        },
    )
    defaults = {
        "name": f"{arm}-c{concurrency}" if arm else f"c{concurrency}",
        "labels": {**({"arm": arm} if arm else {}), "concurrency": str(concurrency)},
        "status": "passed",
        "gpus": 8,
        "pools": {"serve": Pool(gpus=8, tp=8)},
        "about": {"isl": 8192, "osl": 1024, "precision": "fp4", "framework": "vllm", "model-prefix": "acme"},
        "metrics": Metrics(format=client, measurements=[measurement]),
    }
    return CellResult(**{**defaults, **fields})


def needle_cell(probes, name="needle", **fields):
    """Each probe is a length, a depth, a concurrency and an outcome."""
    needles = [NeedleProbe(length=n, depth=depth, concurrency=c, outcome=outcome) for n, depth, c, outcome in probes]
    status = "passed" if all(probe.outcome == "found" for probe in needles) else "failed"
    return CellResult(name=name, status=status, metrics=Metrics(format="needle", needles=needles), **fields)


def save_run(folder, day, cells, recipe="bench", **fields):
    """Writes FOLDER/RECIPE/<run>/result.json, and gives its path."""
    defaults = {
        "recipe": recipe,
        "run_id": f"202601{day:02}-020000",
        "started": f"2026-01-{day:02}T02:00:00Z",
        "status": "passed" if all(cell.status == "passed" for cell in cells) else "failed",
        "verified": True,
        "images": {"serve": image(vllm="1.0")},
        "cells": cells,
    }
    result = Result(**{**defaults, **fields})
    path = folder / recipe / result.run_id / "result.json"
    write_result(path, result)
    return path
