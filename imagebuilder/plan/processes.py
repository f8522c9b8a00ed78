"""Completing a template into a process of the plan: its command, environment, files and checks."""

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
    Placeholder,
    Probe,
    Process,
    Script,
    Text,
    shown,
)
from imagebuilder.model.recipe_rules import check_command, check_option, check_texts, container_path
from imagebuilder.plan.environment import DEFAULTS, Layer, merge_layers
from imagebuilder.plan.host_files import HostFiles
from imagebuilder.plan.images import Images, KnownImage
from imagebuilder.plan.probes import probes
from imagebuilder.plan.recipe.command_lines import check_flags_arrive, check_no_variable_is_meant
from imagebuilder.plan.recipe.schema import Engine, RecipeBody
from imagebuilder.plan.recipe.scope import Scope, blamed_on
from imagebuilder.plan.recipe.values import option_words
from imagebuilder.plan.resources import Ports, node_names
from imagebuilder.plan.templates import ProcessTemplate
from imagebuilder.plan.weights import keep_whole_caches

GENERATED_FOLDER = f"{FILES_FOLDER}/files"
_OPTION = re.compile(r"-{0,2}[A-Za-z0-9][\w.+-]*")
_FILE_NAME = re.compile(r"\w[\w.-]{0,99}")
_LONG_FORMS = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "dcp": "decode-context-parallel-size",
}


@dataclass
class Surroundings:
    """What is the same for every cell."""

    images: Images
    host: HostFiles
    outer_env: list[Layer]


@dataclass
class ProcessMaker:
    """Makes the processes of one cell."""

    surroundings: Surroundings
    body: RecipeBody
    scope: Scope
    ports: Ports
    scripts: list[Script]
    weights: list[Mount]

    def make(self, template: ProcessTemplate) -> Process:
        """Return the checked process, with the template's expressions filled in."""
        scope = self.scope.with_names(node=node_names(template.node))
        image = self._image(template)
        env, secrets = merge_layers(self._env_layers(template), image.planned.env, scope)
        process = Process(
            name=template.name,
            target=image.name,
            argv=_argv(template, scope),
            role=template.role,
            node=template.node,
            gpus=template.gpus,
            env=env,
            secrets=secrets,
            workdir=_workdir(template, scope),
            mounts=self._mounts(template, scope),
            scripts=self.scripts,
            files=_files(template, scope),
            caches=_caches(template, scope),
            ready=self._probes(template, scope),
            timeout=_timeout(template, scope),
        )
        keep_whole_caches(process, self.surroundings.host.model_locks)
        _check_settings(process, template)
        self._check_texts(process, template)
        return process

    def _image(self, template: ProcessTemplate) -> KnownImage:
        """Return the process's image, and refuse one that lacks what the process needs."""
        images = self.surroundings.images
        typed = template.setting("target") or self.body.target
        image = images.get(self.scope.string(typed), typed)
        if template.gpus and not image.has_gpus:
            message = f"{template.name} asks for GPUs, and {image.name} is built for none"
            fail(template.setting("gpus") or typed, message)
        for need in template.needs:
            images.check_need(image, need)
        for settings in template.settings:
            for name, wanted in settings.requires.items():
                images.check_requirement(image, name, self.scope.string(wanted))
        return image

    def _env_layers(self, template: ProcessTemplate) -> list[Layer]:
        """Return the layers of its environment, in rising precedence."""
        layers = [
            Layer("default", DEFAULTS),
            *template.env,
            Layer("recipe", self.body.env, self.body.secrets),
        ]
        for settings in template.settings:
            if isinstance(settings, Engine):  # These hold for every role.
                layers.append(Layer("recipe", settings.env, settings.secrets))
            else:
                layers.append(Layer("role", settings.env, settings.secrets))
        return [*layers, *self.surroundings.outer_env]

    def _mounts(self, template: ProcessTemplate, scope: Scope) -> list[Mount]:
        given = list(self.body.mounts)
        for settings in template.settings:
            given += settings.mounts
        return self.surroundings.host.mounts(self.weights, given, scope)

    def _probes(self, template: ProcessTemplate, scope: Scope) -> list[Probe]:
        given = template.setting("ready")
        if given is None or not template.can_be_probed:
            return template.ready
        return probes(given, self.ports.table, scope)

    def _check_texts(self, process: Process, template: ProcessTemplate) -> None:
        """Check the words, variables and files of the process, and the commands of its probes."""
        typed = [template.command, *template.settings]
        # The words of `exec` come from no file, and have been through a shell.
        if where_of(typed):
            check_no_variable_is_meant(process.argv, {*process.env, *process.secrets}, typed)
        for probe in process.ready:
            if isinstance(probe, CommandProbe):
                check_command(probe.argv, template.setting("ready"))
                check_texts(map(shown, probe.argv), template.setting("ready"))

        texts = list(process.argv)
        texts += [variable.value for variable in process.env.values()]
        texts += [file.content for file in process.files]
        check_texts(map(shown, texts), typed)
        for text in texts:
            if isinstance(text, list):
                self._check_port_offsets(process.name, text)

    def _check_port_offsets(self, name: str, parts: list[str | Placeholder]) -> None:
        """Refuse `port.NAME + N` where fewer ports than that are reserved under the name."""
        for part in parts:
            if not isinstance(part, Placeholder) or not part.offset:
                continue
            if not 0 <= part.offset < self.ports.table[part.port].count:
                fail(
                    self.body.ports,
                    f"{name} uses port.{part.port} + {part.offset}, which is not kept free for it",
                    f"write `{part.port}: {{count: {abs(part.offset) + 1}}}`",
                )


def _argv(template: ProcessTemplate, scope: Scope) -> list[Text]:
    """Return the command, followed by the derived options and then the recipe's."""
    typed = [template.command, *template.settings]
    command = scope.words(template.command)
    if not command or not command[0]:
        fail(typed, f"the command of {template.name} is empty")
    options = []
    for name, value in (*template.derived.items(), *_free_options(template)):
        with blamed_on([name, value]):
            options += option_words(name, scope.value(value))
    if options:
        check_flags_arrive(command, [settings.flags for settings in template.settings])
    argv = [*command, *options]
    check_command(argv, typed)
    return argv


def _free_options(template: ProcessTemplate) -> list[tuple[str, Any]]:
    """Return the options that are not derived: the defaults, with each level of `flags` laid over them."""
    derived = set(map(spelling, template.derived))
    is_worker = any(name.endswith("-size") for name in derived)
    options = {spelling(name): (name, value) for name, value in template.defaults.items()}
    for settings in template.settings:
        for name, value in settings.flags.items():
            if not _OPTION.fullmatch(name):
                fail(name, f"{name!r} cannot name an option", "write `name: value`")
            check_option(name, value)
            key = spelling(name)
            if is_worker and key == "config":
                message = f"the file that --config gives {template.name} could set parallel sizes that no result names"
                fail(name, message, "write its options under `flags`")
            # The engines' parsers take `--tensor-parallel` for `--tensor-parallel-size`, and the last one given wins.
            if key in derived or (is_worker and any(option.startswith(key) for option in derived)):
                hint = "set the role's sizes, `model`, `ports`, or `connectors` or `transfer` instead"
                fail(name, f"--{key} of {template.name} follows from the rest of the recipe", hint)
            _, below = options.get(key, (name, None))
            if isinstance(below, dict) and isinstance(value, dict):
                value = overlay(below, value)
            options[key] = (name, value)
    return [option for key, option in options.items() if key not in template.without]


def spelling(name: str) -> str:
    """Return one name for all ways of writing an option, so that a role's replaces the common one."""
    plain = name.lstrip("-").replace("_", "-").removeprefix("no-")
    return _LONG_FORMS.get(plain, plain)


def _workdir(template: ProcessTemplate, scope: Scope) -> str | None:
    typed = template.setting("workdir")
    if typed is None:
        return None
    return scope.string(typed)


def _timeout(template: ProcessTemplate, scope: Scope) -> float | None:
    typed = template.setting("timeout")
    if typed is None:
        return template.timeout
    return scope.number(typed, "`timeout`")


def _caches(template: ProcessTemplate, scope: Scope) -> list[Cache]:
    paths = []
    for settings in template.settings:
        paths += [container_path(typed, scope.string(typed)) for typed in settings.caches]
    return [Cache(template.role, path) for path in dict.fromkeys(paths)]


def _files(template: ProcessTemplate, scope: Scope) -> list[GeneratedFile]:
    files: dict[str, Any] = dict(template.files)
    for settings in template.settings:
        files = overlay(files, settings.files)
    for name, content in files.items():
        if not _FILE_NAME.fullmatch(name) or content is None:
            fail(name, f"{name!r} needs a plain file name, and content")
    return [GeneratedFile(f"{GENERATED_FOLDER}/{name}", scope.text(content)) for name, content in files.items()]


def _check_settings(process: Process, template: ProcessTemplate) -> None:
    if process.workdir is not None and not process.workdir.startswith("/"):
        message = f"the working directory {process.workdir!r} is not an absolute path"
        fail(template.setting("workdir"), message)
    if process.timeout == 0:
        fail(template.setting("timeout"), "`timeout` must be above 0")
    for cache in process.caches:
        if any(mount.destination == cache.destination for mount in process.mounts):
            typed = [settings.caches for settings in template.settings]
            fail(typed, f"{cache.destination} is both a cache and a mount")
