"""From a draft to a process of the plan: its command, environment, files and checks."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from imagebuilder.common.yaml import fail, overlay, where_of
from imagebuilder.model.plan import (
    FILES_FOLDER,
    Cache,
    CommandProbe,
    GeneratedFile,
    Mount,
    Process,
    Script,
    Slot,
    Text,
    shown,
)
from imagebuilder.model.recipe_rules import check_command, check_option, check_texts, container_path
from imagebuilder.plan.environment import DEFAULTS, Layer, settle
from imagebuilder.plan.host_files import HostFiles
from imagebuilder.plan.images import Images, KnownImage
from imagebuilder.plan.probes import probes
from imagebuilder.plan.recipe.command_lines import check_flags_arrive, check_no_variable_is_meant
from imagebuilder.plan.recipe.schema import RecipeBody, Vllm
from imagebuilder.plan.recipe.scope import Scope, blamed_on
from imagebuilder.plan.recipe.values import option_words
from imagebuilder.plan.resources import Ports, node_names
from imagebuilder.plan.templates import ProcessTemplate

GENERATED_FOLDER = f"{FILES_FOLDER}/files"
_OPTION = re.compile(r"-{0,2}[A-Za-z0-9][\w.+-]*")
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}")


@dataclass
class Surroundings:
    """What is the same for every cell."""

    images: Images
    host: HostFiles
    outer_env: list[Layer]


@dataclass
class ProcessMaker:
    """For one cell."""

    surroundings: Surroundings
    body: RecipeBody
    scope: Scope
    ports: Ports
    scripts: list[Script]
    weights: list[Mount]

    def make(self, draft: ProcessTemplate) -> Process:
        scope = self.scope.with_names(node=node_names(draft.node))
        image = self._image(draft)
        env, secrets = settle(self._env_layers(draft), image.planned.env, scope)
        mounts = [*self.body.mounts, *(mount for settings in draft.settings for mount in settings.mounts)]
        caches = (container_path(path, scope.string(path)) for s in draft.settings for path in s.caches)
        ready, timeout, workdir = draft.setting("ready"), draft.setting("timeout"), draft.setting("workdir")
        process = Process(
            name=draft.name,
            target=image.name,
            argv=self._argv(draft, scope),
            role=draft.role,
            node=draft.node,
            gpus=draft.gpus,
            env=env,
            secrets=secrets,
            workdir=workdir and scope.string(workdir),
            mounts=self.surroundings.host.mounts(self.weights, mounts, scope),
            scripts=self.scripts,
            files=_files(draft, scope),
            caches=[Cache(draft.role, path) for path in dict.fromkeys(caches)],
            ready=probes(ready, self.ports.table, scope) if ready is not None and draft.can_be_probed else draft.ready,
            timeout=draft.timeout if timeout is None else scope.number(timeout, "`timeout`"),
        )
        self._check(process, draft)
        return process

    def _image(self, draft: ProcessTemplate) -> KnownImage:
        images = self.surroundings.images
        typed = draft.setting("target") or self.body.target
        image = images.get(self.scope.string(typed), typed)
        if draft.gpus and not image.has_gpus:
            fail(draft.setting("gpus") or typed, f"{draft.name} asks for GPUs, and {image.name} is built for none")
        for need in draft.needs:
            images.check_need(image, need)
        for settings in draft.settings:
            for name, wanted in settings.requires.items():
                images.check_requirement(image, name, self.scope.string(wanted))
        return image

    def _env_layers(self, draft: ProcessTemplate) -> list[Layer]:
        return [
            Layer("default", DEFAULTS),
            *draft.env,
            Layer("recipe", self.body.env, self.body.secrets),
            *(Layer("recipe" if isinstance(s, Vllm) else "role", s.env, s.secrets) for s in draft.settings),
            *self.surroundings.outer_env,
        ]

    def _argv(self, draft: ProcessTemplate, scope: Scope) -> list[Text]:
        argv = scope.words(draft.command)
        if not argv or not argv[0]:
            fail([draft.command, *draft.settings], f"the command of {draft.name} is empty")
        derived = set(map(_spelling, draft.derived))
        options = {_spelling(name): (name, value) for name, value in draft.defaults.items()}
        for settings in draft.settings:
            for name, value in settings.flags.items():
                if not _OPTION.fullmatch(name):
                    fail(name, f"{name!r} cannot name an option", "write `name: value`")
                check_option(name, value)
                if _spelling(name) in derived:
                    hint = "set the role's sizes, `model`, `connectors` or `ports` instead"
                    fail(name, f"--{_spelling(name)} of {draft.name} follows from the rest of the recipe", hint)
                _, below = options.get(_spelling(name), (name, None))
                both_mappings = isinstance(below, dict) and isinstance(value, dict)
                options[_spelling(name)] = (name, overlay(below, value) if both_mappings else value)
        command = list(argv)
        for name, value in (*draft.derived.items(), *(v for key, v in options.items() if key not in draft.without)):
            with blamed_on([name, value]):
                argv += option_words(name, scope.value(value))
        if argv != command:
            check_flags_arrive(command, [settings.flags for settings in draft.settings])
        check_command(argv, [draft.command, *draft.settings])
        return argv

    def _check(self, process: Process, draft: ProcessTemplate) -> None:
        if process.workdir is not None and not process.workdir.startswith("/"):
            fail(draft.setting("workdir"), f"the working directory {process.workdir!r} is not an absolute path")
        if process.timeout == 0:
            fail(draft.setting("timeout"), "`timeout` must be above 0")
        for cache in process.caches:
            if any(mount.destination == cache.destination for mount in process.mounts):
                fail([s.caches for s in draft.settings], f"{cache.destination} is both a cache and a mount")
        if where_of(typed := [draft.command, *draft.settings]):  # The words of `exec` have been through a shell.
            check_no_variable_is_meant(process.argv, {*process.env, *process.secrets}, typed)
        texts = [*process.argv, *(variable.value for variable in process.env.values())]
        texts += [file.content for file in process.files]
        for probe in process.ready:
            if isinstance(probe, CommandProbe):
                check_command(probe.argv, draft.setting("ready"))
                check_texts(map(shown, probe.argv), draft.setting("ready"))
        check_texts(map(shown, texts), [draft.command, *draft.settings])
        for text in texts:
            for slot in text if isinstance(text, list) else ():
                if isinstance(slot, Slot) and slot.offset and not 0 <= slot.offset < self.ports.table[slot.port].count:
                    message = f"{draft.name} uses port.{slot.port} + {slot.offset}, which is not kept free for it"
                    fail(self.body.ports, message, f"write `{slot.port}: {{count: {abs(slot.offset) + 1}}}`")


def _spelling(name: str) -> str:
    """One name for the ways of writing an option, so that a role's replaces the common one."""
    short = {"tp": "tensor-parallel-size", "pp": "pipeline-parallel-size", "dp": "data-parallel-size"}
    plain = name.lstrip("-").replace("_", "-").removeprefix("no-")
    return short.get(plain, plain)


def _files(draft: ProcessTemplate, scope: Scope) -> list[GeneratedFile]:
    files: dict[str, Any] = dict(draft.files)
    for settings in draft.settings:
        files = overlay(files, settings.files)
    for name, content in files.items():
        if not _FILE_NAME.fullmatch(name) or content is None:
            fail(name, f"{name!r} needs a plain file name, and content")
    return [GeneratedFile(f"{GENERATED_FOLDER}/{name}", scope.text(content)) for name, content in files.items()]
