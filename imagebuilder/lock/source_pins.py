"""Pinning each component's own source: its repository, archive or published file.

`initial_pin` makes a pin with no look-up, and `look_up` completes it. Neither needs the base.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, field

from packaging.requirements import Requirement

from imagebuilder.common.credentials import without_credentials
from imagebuilder.common.digests import digest_of_value
from imagebuilder.common.errors import BadInput, NotFound, Refused
from imagebuilder.common.text import NAME, canonical
from imagebuilder.fetch.package_index import Link
from imagebuilder.fetch.sources import write_source
from imagebuilder.fetch.upstream import Upstream
from imagebuilder.image.base import LockedBase
from imagebuilder.lock.compile_paths import pin_compile_files
from imagebuilder.lock.git import pins
from imagebuilder.lock.git.lfs import pin_lfs
from imagebuilder.lock.git.scm_version import describe
from imagebuilder.lock.moves import Moves, is_followed
from imagebuilder.lock.python import published
from imagebuilder.lock.python.source_facts import SourceFacts, read_facts
from imagebuilder.lock.rust.pins import RustPinner
from imagebuilder.model.compile_stage import through_the_stage
from imagebuilder.model.contradictions import consistent, in_source, stated_build_settings, stated_commit
from imagebuilder.model.dockerfile import check_dockerfile, is_generic
from imagebuilder.model.lock import BuildPin, ComponentPin, FilePin, GitPin, PackagePin, ProjectFile, SourcePin
from imagebuilder.model.project import GENERIC_DOCKERFILE, Project
from imagebuilder.model.target import BUILT_KINDS, Component, Source, Target, source_checksum
from imagebuilder.store.archives import inside
from imagebuilder.store.records import Record

# Part of the key of stored facts. Raise it when `read_facts` may give other answers.
_FACTS_VERSION = 4
_SOURCE_FACTS = Record("source-facts", SourceFacts)


@dataclass
class SourcePinner:
    """Pins the sources of one target, and collects in `facts` what each says about itself."""

    upstream: Upstream
    project: Project
    target: Target
    moves: Moves
    facts: dict[str, SourceFacts] = field(default_factory=dict)
    _newly_chosen: set[str] = field(default_factory=set)
    """The components whose sdist was chosen in this run, and so may still be changed for another."""

    def initial_pin(self, name: str, earlier: ComponentPin | None) -> ComponentPin:
        """Return what the target and the earlier lock say of a component, with no look-up.

        If the look-ups fail, this is what a pending lock holds.
        """
        component = self.target.components[name]
        source = self._initial_source(name, component, earlier)
        pin = ComponentPin(
            kind=component.kind,
            source_checksum=source.source_checksum,
            git=source.git,
            file=source.file,
            version=component.version,
            build_only=component.build_only,
            patches=[self._keep(path, self.project.read_patch(path)) for path in component.patches],
        )
        if isinstance(component.distribution, str):
            pin.distribution = component.distribution
        if component.from_base:
            pin.declared_commit = component.commit
        if component.wheel or component.sdist:
            self._add_published_file(name, pin, earlier)
        if pin.git and name in self.moves.commits:
            pin.git.commit = self.moves.commits[name]
            pin.git.ref_kind = "commit"
            pin.git.described = None
        if component.kind in BUILT_KINDS:
            pin.build = self._initial_build(name, component, earlier)
        return pin

    def _add_published_file(
        self,
        name: str,
        pin: ComponentPin,
        earlier: ComponentPin | None,
    ) -> None:
        """Give the pin its wheel or sdist: the earlier one if that stays, or else what the target says."""
        component = self.target.components[name]
        package: PackagePin | None = None
        if earlier and self._stays(name, component, earlier):
            package = copy.copy(earlier.wheel or earlier.sdist)
            if package and earlier.patches != pin.patches:
                package.contents = None  # It is the digest of the patched files.
        if package is None:
            package = published.known_pin(component)
        if component.wheel:
            pin.wheel = package
        else:
            pin.sdist = package
        if component.distribution is None:
            pin.distribution = package.name
        if not pin.version:
            pin.version = package.version

    def _initial_build(
        self,
        name: str,
        component: Component,
        earlier: ComponentPin | None,
    ) -> BuildPin:
        earlier_build = earlier.build if earlier else None
        # The generic Dockerfile of an earlier release is a pin like any other,
        # and stays until it is updated.
        locked_digest = None
        if earlier_build and not self._is_updated(name, component, earlier):
            locked_digest = earlier_build.dockerfile.sha256
        path = self.project.dockerfile_of(name, component)
        content = self.project.read_dockerfile(path, locked_digest)
        check_dockerfile(content.decode(), path)
        if component.compile_paths:
            through_the_stage(content.decode(), path)  # Only for the errors that it may raise.

        build = BuildPin(dockerfile=self._keep(path, content), **stated_build_settings(component))
        for key, source in component.inputs.items():
            build.inputs[key] = self._initial_source(name, source, _earlier_input(earlier, key))
        if earlier_build is None:
            return build
        build.packages = consistent(earlier_build.packages)
        if component.cargo_lock or is_generic(content.decode()):
            build.crates = earlier_build.crates
            build.git_crates = earlier_build.git_crates
            build.rust = earlier_build.rust
        return build

    def _stays(self, name: str, source: Source, earlier: SourcePin) -> bool:
        """Return whether the earlier pin still fits the target, and is not being updated."""
        is_contradicted = any(in_source(name, source, earlier))
        return not is_contradicted and not self._is_updated(name, source, earlier)

    def _is_updated(self, name: str, source: Source, earlier: SourcePin | None) -> bool:
        if not self.moves.includes(name, self.target):
            return False
        return not self.moves.followed_only or is_followed(source, earlier)

    def _initial_source(self, name: str, source: Source, earlier: SourcePin | None) -> SourcePin:
        pin = SourcePin(source_checksum=source_checksum(source))
        if earlier and self._stays(name, source, earlier):
            pin.git = copy.deepcopy(earlier.git)
            pin.file = copy.deepcopy(earlier.file)
        elif source.git:
            pin.git = pins.known_pin(source)
        elif source.url:
            pin.file = FilePin(url=without_credentials(source.url), sha256=source.stated_digest)
        return pin

    def _keep(self, path: str, content: bytes) -> ProjectFile:
        """Put a Dockerfile or a patch into the store, and return its pin."""
        return ProjectFile(path, self.upstream.store.add(content))

    def look_up(self, name: str, pin: ComponentPin, earlier: ComponentPin | None) -> None:
        """Complete the pin of a built component in place, and read the facts of its source."""
        component = self.target.components[name]
        if pin.build is None:
            return
        self._look_up_source(name, name, component, pin, earlier)
        for key, source in component.inputs.items():
            what = f"{name} (input {key})"
            self._look_up_source(name, what, source, pin.build.inputs[key], _earlier_input(earlier, key))
        if pin.sdist and not pin.sdist.filename:
            pin.sdist = published.choose(self.upstream, name, component, None)
            self._newly_chosen.add(name)

        facts = self._facts(name, component, pin)
        self.facts[name] = facts
        pin.build.compile_digest = facts.compile_digest
        if pin.build.dockerfile.path == GENERIC_DOCKERFILE and not facts.is_python:
            raise BadInput(
                f"{name} has no pyproject.toml or setup.py, so the generic Dockerfile cannot build it",
                hint=f"write dockerfiles/{name}.Dockerfile, or set `subdir`; a .whl takes `wheel` and `find-links`",
            )
        if component.distribution is None and facts.is_python:
            pin.distribution = canonical(_distribution_name(name, component, facts))
        self._pin_version(name, pin, facts)
        # The source chose the name,
        # and it becomes a file's name and a line that the resolver reads.
        if pin.distribution and not NAME.fullmatch(pin.distribution):
            message = f"{name}: {facts.name or pin.distribution!r} is not the name of a Python distribution"
            raise BadInput(message, hint="give its name as `distribution`")

    def _pin_version(self, name: str, pin: ComponentPin, facts: SourceFacts) -> None:
        """Take the version from the target, the source's files, the sdist's name, or else the tags."""
        pin.version = self.target.components[name].version or facts.version or None
        if pin.version is None and pin.sdist:
            pin.version = pin.sdist.version
        if pin.version is None and pin.git and facts.version_from_tags:
            if not pin.git.described:
                pin.git.described = describe(self.upstream, name, pin.git, local_part=facts.local_part)
            pin.version = pin.git.described

    def fit_to_python(
        self,
        name: str,
        pin: ComponentPin,
        earlier: ComponentPin | None,
        python: str,
    ) -> None:
        """Replace a newly chosen sdist that the base's Python cannot run with the newest that it can.

        An sdist is chosen before the base is read, so the first choice cannot take its Python into account.
        """
        refused: set[str | None] = set()

        def accepts(link: Link) -> bool:
            return link.filename not in refused and published.supports(link.requires_python, python)

        while pin.sdist and name in self._newly_chosen:
            needed = self.facts[name].requires_python
            if published.supports(needed, python):
                return
            refused.add(pin.sdist.filename)
            try:
                pin.sdist = published.choose(self.upstream, name, self.target.components[name], None, accepts)
            except NotFound as error:
                message = f"{name} {pin.sdist.version} requires Python {needed}, and the base has {python}"
                raise Refused(
                    message,
                    hint="allow an older release, or choose a base with another Python",
                ) from error
            self.look_up(name, pin, earlier)

    def look_up_rust(
        self,
        name: str,
        pin: ComponentPin,
        earlier: ComponentPin | None,
        platform: str,
        base: LockedBase | None,
    ) -> None:
        """Pin the crates and the toolchain, after `look_up`.

        The base is needed if there is no Cargo.lock.
        """
        if self.moves.includes(name, self.target) and not self.moves.followed_only:
            earlier = None  # An update starts afresh.
        pinner = RustPinner(self.upstream, name, self.target.components[name], pin, earlier)
        pinner.pin(self.facts[name].cargo, generic=self._is_generic(pin), platform=platform, base=base)

    def _is_generic(self, pin: ComponentPin) -> bool:
        assert pin.build
        dockerfile = pin.build.dockerfile
        return is_generic(self.upstream.store.read(dockerfile.sha256, dockerfile.path).decode())

    def _look_up_source(
        self,
        name: str,
        what: str,
        source: Source,
        pin: SourcePin,
        earlier: SourcePin | None,
    ) -> None:
        """Complete the pin of the component's own source, or of an input.

        `what` names it in messages.
        """
        if pin.git:
            self._look_up_git(name, what, source, pin, earlier)
        elif pin.file:
            url = self.upstream.url(pin.file.url)
            pin.file.sha256 = self.upstream.download(what, [url], pin.file.sha256)

    def _look_up_git(
        self,
        name: str,
        what: str,
        source: Source,
        pin: SourcePin,
        earlier: SourcePin | None,
    ) -> None:
        # Each step is written to `pin` at once, so that a pending lock keeps what was found.
        assert pin.git
        earlier_git = earlier.git if earlier else None
        is_moving = self.moves.includes(name, self.target)
        # `resolve_ref` also refuses a `ref` and a `commit` that name different commits.
        has_two_new_commits = source.commit and pin.git.ref_kind == "commit" and not earlier
        if pin.git.ref_kind is None or has_two_new_commits:
            pin.git = pins.resolve_ref(self.upstream, what, source, earlier_git, follow=is_moving)
        if earlier_git and earlier_git.commit == pin.git.commit and earlier_git.ref == pin.git.ref:
            pin.git.described = earlier_git.described
        if is_moving and source.commit and name in self.moves.names:
            self.upstream.workspace.progress.warn(f"{what} stays where `commit` in the target puts it")
        pin.git = pins.complete(self.upstream, what, pin.git, source.submodules)

        kept = None
        if earlier and not self._is_updated(name, source, earlier):
            kept = earlier_git
        pin.git.lfs = pin_lfs(self.upstream, what, source, pin.git, kept)
        if name not in self.moves.commits:
            _note_annotated_tag(source, pin.git)

    def _facts(self, name: str, component: Component, pin: ComponentPin) -> SourceFacts:
        """Return what the patched source says about itself.

        It is unpacked once for each set of settings.
        """
        assert pin.build
        patterns = pin.build.compile_paths
        origin: object = pin.download
        if pin.git:
            origin = (pin.git.commit, pin.git.submodules)
        asked = (
            component.subdir,
            component.requires,
            component.requires_files,
            component.cargo_lock,
            component.build_requires,
            component.distribution,
            component.version,
        )
        generic = self._is_generic(pin)
        key = digest_of_value([_FACTS_VERSION, origin, pin.patches, asked, generic])
        if patterns:
            key = digest_of_value([key, patterns, pin.git and pin.git.lfs])
        facts = _SOURCE_FACTS.recall(self.upstream.store, key)
        if facts is None:
            with self.upstream.store.scratch() as scratch:
                tree = scratch / "src"
                write_source(self.upstream, name, pin, tree)
                facts = read_facts(tree, name, component, generic=generic)
                if patterns:
                    built = inside(tree, component.subdir, f"the subdir of {name}")
                    facts.compile_digest = pin_compile_files(self.upstream.workspace.progress, name, built, patterns)
            _SOURCE_FACTS.remember(self.upstream.store, key, facts)
        return facts


def _earlier_input(earlier: ComponentPin | None, key: str) -> SourcePin | None:
    if earlier and earlier.build:
        return earlier.build.inputs.get(key)
    return None


def _distribution_name(name: str, component: Component, facts: SourceFacts) -> str:
    if facts.name:
        return facts.name
    if component.sdist:
        return Requirement(component.sdist).name
    return name


def _note_annotated_tag(source: Source, pin: GitPin) -> None:
    """Record it if the id that the target gives is not the commit's, but that of a tag of the commit."""
    stated = stated_commit(source, pin)
    if stated and pin.commit and not pin.commit.startswith(stated):
        pin.peeled = {stated: pin.commit}
