"""What a file of a model is for, as far as its name tells, and so which files a folder needs.

Many models come in several formats, and people download one of them.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import PurePosixPath

_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pth|ckpt|gguf|onnx|onnx_data|h5|msgpack|ot|tflite|mlmodel|npz|nemo)")
_TRAINING_STATE = re.compile(r"(training_args|optimizer|scheduler|rng_state).*")
_CODE = re.compile(r".*\.(py|pyc|pyd|so(\.\d+)*|sh|cu|cuh|cpp|c|pkl)")
_SETTINGS = re.compile(
    r".*\.(json|jinja2?|model(\.v\d+\w*)?|spm|vocab|tiktoken|ya?ml)|(merges|vocab|dict|added_tokens)\.txt|bpe\.codes"
)
_SHARD = re.compile(r"(?P<stem>.*)-\d+-of-(?P<count>\d+)(?P<suffix>\.\w+)")
_INDEX = re.compile(r"(?P<stem>.*)(?P<suffix>\.\w+)\.index(\.\w+)?\.json")
# tokenizer.json holds all that these do.
_OLDER_TOKENIZER_FILES = ("merges.txt", "vocab.json", "vocab.txt", "tokenizer.model", "spiece.model")


def is_weights(path: str) -> bool:
    """Return whether a file holds tensors that a server might load."""
    return _is_named(_WEIGHTS, path) and not _is_named(_TRAINING_STATE, path)


def is_large(path: str) -> bool:
    """Return whether a file is of a kind that holds tensors, be they weights or an optimizer's."""
    return _is_named(_WEIGHTS, path)


def is_code(path: str) -> bool:
    """Return whether a file is a program or a part of one."""
    return _is_named(_CODE, path)


def affects_model(path: str) -> bool:
    """Return whether a file can change what is served, unlike a README, a picture or a log."""
    return is_weights(path) or is_code(path) or _is_named(_SETTINGS, path)


def _is_named(pattern: re.Pattern[str], path: str) -> bool:
    parts = path.split("/")
    # No loader looks into hidden folders, and Python checks a __pycache__ against the sources.
    if any(part.startswith(".") or part == "__pycache__" for part in parts):
        return False
    return bool(pattern.fullmatch(parts[-1]))


def preferred_weights(locked: Collection[str]) -> list[str]:
    """Return the weights to download: the safetensors if there are any, by choice the topmost."""
    weights = [path for path in locked if is_weights(path)]
    safetensors = [path for path in weights if path.endswith(".safetensors")]
    topmost = [path for path in safetensors if "/" not in path]
    # Mistral's models have the same tensors twice.
    usual = [path for path in topmost if not path.startswith("consolidated")]
    return usual or topmost or safetensors or weights


def needed_files(locked: Collection[str], weights: Collection[str]) -> list[str]:
    """Return the locked files that a folder must have, if it has these of the weights."""
    shard_sets = {_without_number(path) for path in weights}
    folders_with_weights = {_top_folder(path) for path in locked if is_weights(path)}
    unused_folders = folders_with_weights - {_top_folder(path) for path in weights} - {""}

    def is_needed(path: str) -> bool:
        if is_weights(path):
            return _without_number(path) in shard_sets
        if index := _INDEX.fullmatch(path):
            return any(file.startswith(index["stem"]) and file.endswith(index["suffix"]) for file in weights)
        if path in _OLDER_TOKENIZER_FILES and "tokenizer.json" in locked:
            return False
        return affects_model(path) and _top_folder(path) not in unused_folders

    return sorted(filter(is_needed, locked))


def _without_number(path: str) -> str:
    """Return what all the shards of one set of weights have in common."""
    return _SHARD.sub(r"\g<stem>-of-\g<count>\g<suffix>", path)


def _top_folder(path: str) -> str:
    return "".join(PurePosixPath(path).parent.parts[:1])
