"""Models and data sets that come from a hub with no commit: by its client, by inline Python, or by a server."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.audit.checks.refs import COMMIT
from imagebuilder.audit.findings import AuditFinding, Place, finding
from imagebuilder.audit.shell.calls import (
    BENCHMARKS,
    ENGINES,
    HUB_CLIENTS,
    Call,
    Options,
    names,
    split_options,
    values_of,
)
from imagebuilder.audit.words import Word, spelled_out, unknown, wholly_unknown

_MAY_DOWNLOAD = HUB_CLIENTS | BENCHMARKS | ENGINES | {"python"}
_REVISION = ("--revision", "--hf_revision")
_MODEL = ("--model", "--model-path", "--model_path", "--model-id")
# What else a server downloads, and the option that pins it.
_BESIDE_THE_MODEL = {
    "--tokenizer": "--tokenizer-revision",
    "--speculative-draft-model-path": "--speculative-draft-model-revision",
}
_DRAFT_CONFIG = ("--speculative-config", "--speculative_config")
_SERVER_OPTIONS = (*_MODEL, *_REVISION, *_BESIDE_THE_MODEL, *_BESIDE_THE_MODEL.values(), *_DRAFT_CONFIG)
_CLIENT_OPTIONS = names(
    "--revision --repo-type --type --local-dir --local_dir --cache-dir --cache_dir --include --exclude --token "
    "--max-workers --local-dir-use-symlinks --model --dataset"
)
_CLIENT_MODULE = re.compile(r"huggingface_hub\.(commands|cli)\.\w+|modelscope\.cli\.cli")
_SERVER_MODULE = re.compile(r"(vllm|atom)\.entrypoints\..+|sglang\.launch_server|dynamo\.(vllm|sglang|trtllm)")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
# `models/llama` has the shape of a hub's name, and is a folder.
_FOLDER = re.compile(r"(?i)(models?|weights|checkpoints?|ckpts?|data|out(puts?)?|results|saves|tmp|build|examples?)/.*")
_MAY_HOLD_OPTIONS = re.compile(r"(?i)\$\{?[@*]|args?\b|opts?\b|options\b|flags?\b|rev")
_OPTION = re.compile(r"-[^=]+")
_JSON_STRING = re.compile(r'"(\w+)"\s*:\s*"([^"]*)"')
_PYTHON_CALL = re.compile(r"\b(snapshot_download|hf_hub_download|from_pretrained|load_dataset)\(")
_PYTHON_NAME = re.compile(r"""(?:^\s*(?=[^=,]*(?:,|$))|\b(?:repo_id|model_id|path)\s*=\s*)([^,]+)""")
_PYTHON_REVISION = re.compile(r"\brevision\s*=\s*([^,]+)")
_PYTHON_STRING = re.compile(r"""(["'])([^"']*)\1""")
_LONGEST_PYTHON_CALL = 2000


class _Download(NamedTuple):
    """A model or data set that is fetched from a hub, and the folder that it is saved in."""

    name: Word
    revision: Word | None
    place: Place
    folder: str | None = None


def check_revision(name: Word, revision: Word | None, used: Place) -> AuditFinding | None:
    """Return a finding unless the revision is a full commit."""
    if revision is None or not revision.text:
        message = f"{name.shown} is downloaded with no revision"
        return finding("model-no-revision", used, message, name.sources, model=name.shown, revision="")
    if COMMIT.fullmatch(revision.text):
        return None
    values = {"model": name.shown, "revision": revision.shown}
    if not revision.known:
        message = f"cannot tell whether {name.shown} is downloaded at a commit: {revision.shown}"
        return finding("unknown", used, message, (), **values)
    message = f"{name.shown} is downloaded at {revision.shown}, which is not a full commit"
    return finding("model-no-revision", revision.place, message, [used, *revision.sources], **values)


def check_models(calls: list[Call]) -> Iterator[AuditFinding]:
    """Report each download from a hub that names no commit."""
    reported: set[str] = set()
    folders: set[str | None] = set()
    for call in calls:
        if call.program not in _MAY_DOWNLOAD:
            continue
        if any(word.text.lower() in ("1", "true", "yes", "on") for word in call.environment("HF_HUB_OFFLINE")):
            continue
        for download in (*_by_client(call), *_by_python(call)):
            folders.add(download.folder)
            if found := check_revision(download.name, download.revision, download.place):
                reported.add(download.name.text)
                yield found
        for served in _by_server(call):
            if served.name.text in reported or call.path(served.name.text) in folders:
                continue
            if found := check_revision(served.name, served.revision, served.place):
                yield found


def _revision(options: Options, operands: list[Word]) -> Word | None:
    """Return the revision that is given, or else a variable that may hold the option."""
    hidden = [word for word in operands if wholly_unknown(word.text) and _MAY_HOLD_OPTIONS.search(word.shown)]
    return next(reversed(values_of(options, *_REVISION) or hidden), None)


def _module(call: Call) -> str:
    """Return the module that `python -m` runs, or the empty string."""
    if call.program != "python":
        return ""
    texts = call.texts[:4]
    if "-m" not in texts[:-1]:
        return ""
    return texts[texts.index("-m") + 1]


def _by_client(call: Call) -> Iterator[_Download]:
    if call.program not in HUB_CLIENTS and not _CLIENT_MODULE.fullmatch(_module(call)):
        return
    options, operands = split_options(call.arguments, _CLIENT_OPTIONS | {"-m"})
    if not operands or operands[0].text != "download" or {"-h", "--help", "--dry-run"} & options.keys():
        return
    named = values_of(options, "--model", "--dataset") or operands[1:]
    if not named:
        return
    name = named[0]
    revision = _revision(options, operands[1:])
    if name.text.startswith("hf://") and "@" in name.text:
        revision = name.with_text(name.text.partition("@")[2].partition("/")[0])
    folder = None
    if folders := values_of(options, "--local-dir", "--local_dir"):
        folder = call.path(folders[-1].text)
    yield _Download(name, revision, call.place, folder)


def _by_server(call: Call) -> Iterator[_Download]:
    """Yield what a server downloads. Only spelled-out names count: a variable may hold a folder."""
    runs_an_image = call.program in ENGINES and call.texts[:1] == ["run"]
    serves = call.program in BENCHMARKS and (call.program == "trtllm-serve" or call.texts[:1] == ["serve"])
    if not (serves or runs_an_image or _SERVER_MODULE.fullmatch(_module(call))):
        return
    options, operands = split_options(call.arguments, _SERVER_OPTIONS)
    models = values_of(options, *_MODEL)[:1]
    if serves and not models:
        models = _positional(call)[:1]
    wanted = [(name, _revision(options, operands)) for name in models]
    for option, pin in _BESIDE_THE_MODEL.items():
        others = [name for name in values_of(options, option) if name.text not in [each.text for each in models]]
        wanted += [(name, next(iter(values_of(options, pin)), None)) for name in others]
    for config in values_of(options, *_DRAFT_CONFIG):
        # Not parsed as JSON, since parts of it are often variables.
        fields = {key: config.with_text(value) for key, value in _JSON_STRING.findall(config.text)}
        if "model" in fields:
            wanted.append((fields["model"], fields.get("revision")))
    yield from (_Download(name, revision, call.place) for name, revision in wanted if _is_a_hub_name(name.text))


def _positional(call: Call) -> list[Word]:
    """Return the words that are neither a subcommand, nor an option, nor perhaps an option's value."""
    return [
        word
        for before, word in zip(["", *call.texts], call.arguments, strict=False)
        if word.text not in ("serve", "api_server") and not word.text.startswith("-") and not _OPTION.fullmatch(before)
    ]


def _is_a_hub_name(text: str) -> bool:
    is_a_file = posixpath.splitext(text)[1] in (".gguf", ".yaml", ".json", ".py")
    return bool(_HUB_NAME.fullmatch(text)) and not _FOLDER.fullmatch(text) and not is_a_file


def _by_python(call: Call) -> Iterator[_Download]:
    """Yield the downloads in Python code that is given with `-c` or on standard input."""
    if call.program != "python":
        return
    after_option = [word for before, word in zip(call.texts, call.arguments[1:], strict=False) if before == "-c"]
    code = next(iter(after_option), call.stdin)
    if code is None:
        return
    for match in _PYTHON_CALL.finditer(code.text):
        before = code.text[: match.start()]
        is_comment = before.rpartition("\n")[2].lstrip().startswith("#")
        arguments = _up_to_closing_bracket(code.text[match.end() : match.end() + _LONGEST_PYTHON_CALL])
        named = _PYTHON_NAME.search(arguments)
        if not named or is_comment or "local_files_only=True" in arguments:
            continue
        place = Place(code.place.path, code.place.line + before.count("\n"))
        name = _python_value(named[1], place)
        # These two also take a folder.
        if match[1] in ("from_pretrained", "load_dataset") and not _is_a_hub_name(name.text):
            continue
        revision = None
        if given := _PYTHON_REVISION.search(arguments):
            revision = _python_value(given[1], place)
        yield _Download(name, revision, place)


def _up_to_closing_bracket(text: str) -> str:
    depth = 0
    for index, character in enumerate(text):
        if character == "(":
            depth += 1
        elif character == ")":
            depth -= 1
        if depth < 0:
            return text[:index]
    return text


def _python_value(expression: str, place: Place) -> Word:
    expression = expression.strip()
    if string := _PYTHON_STRING.fullmatch(expression):
        return Word(string[2], place)
    if expression == "None":
        return Word("", place)
    return Word(unknown(spelled_out(expression)), place)
