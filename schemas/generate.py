"""Write the JSON Schemas in this folder from the structs that the files are read into: `python schemas/generate.py`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import msgspec

from imagebuilder.model.hardware import HARDWARE
from imagebuilder.model.site import Site
from imagebuilder.model.target import Target
from imagebuilder.plan.recipe.schema import RecipeBody


def schemas() -> dict[str, str]:
    recipe, site, target = (msgspec.json.schema(kind) for kind in (RecipeBody, Site, Target))
    # What is required may come from a file that is extended, or from an arm.
    for definition in (*recipe["$defs"].values(), *target["$defs"].values()):
        definition.pop("required", None)
    for schema in (recipe, site):
        _as_yaml(schema)
        schema["$defs"][schema["$ref"].rpartition("/")[2]]["patternProperties"] = {"^x-": {}}
    arm = {"anyOf": [{"$ref": recipe["$ref"]}, {"type": "array", "items": {"$ref": recipe["$ref"]}}]}
    recipe["$defs"]["RecipeBody"]["properties"]["arms"]["additionalProperties"] = arm
    target["$defs"]["Target"]["properties"]["hardware"]["anyOf"][0]["enum"] = list(HARDWARE)
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    named = {"recipe": recipe, "site": site, "target": target}
    return {f"{name}.schema.json": json.dumps(dialect | schema, indent=1) + "\n" for name, schema in named.items()}


def _as_yaml(schema: Any) -> None:
    """An editor's YAML reader sees numbers and booleans where we keep text, and null removes any key."""
    if isinstance(schema, dict):
        kind = schema.get("type")
        if isinstance(kind, str):
            schema["type"] = [kind, *(["number", "boolean"] if kind == "string" else [])]
            schema["type"] += ["null"] * (kind != "null")
    for child in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        _as_yaml(child)


if __name__ == "__main__":
    for name, text in schemas().items():
        Path(__file__).with_name(name).write_text(text)
