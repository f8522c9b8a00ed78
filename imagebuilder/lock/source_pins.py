"""Pinning each component's own source. Nothing here needs the base."""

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
from imagebuilder.lock.git import pins
from imagebuilder.lock.git.lfs import pin_lfs
from imagebuilder.lock.git.scm_version import describe
from imagebuilder.lock.moves import Moves, is_followed
from imagebuilder.lock.python import published
from imagebuilder.lock.python.source_facts import SourceFacts, read_facts
from imagebuilder.lock.rust.pins import RustPinner
from imagebuilder.model.contradictions import consistent, in_source, stated_build_settings, stated_commit
from imagebuilder.model.dockerfile import check_dockerfile, is_generic
from imagebuilder.model.lock import BuildPin, ComponentPin, FilePin, ProjectFile, SourcePin
from imagebuilder.model.project import GENERIC_DOCKERFILE, Project
from imagebuilder.model.target import BUILT_KINDS, Component, Source, Target, source_checksum
from imagebuilder.store.records import Record

_FACTS_VERSION = 4

_SOURCE_FACTS = Record("source-facts", SourceFacts)


@dataclass
class SourcePinner:
    upstream: Upstream
    project: Project
    target: Target
    moves: Moves
    facts: dict[str, SourceFacts] = field(default_factory=dict)
    _newly_chosen: set[str] = field(default_factory=set)

    def draft(self, name: str, earlier: ComponentPin | None) -> ComponentPin:
        """What the target and the earlier lock say, with no look-up. If the look-ups fail, this is what is pending."""
        component = self.target.components[name]
        source = self._draft_source(name, component, earlier)
        pin = ComponentPin(
            kind=component.kind,
            source_checksum=source.source_checksum,
            git=source.git,
            file=source.file,
            distribution=component.distribution if isinstance(component.distribution, str) else None,
            version=component.version,
            declared_commit=component.commit if component.from_base else None,
            build_only=component.build_only,
            patches=[self._keep(path, self.project.read_patch(path)) for path in component.patches],
        )
        kept = earlier if self._stays(name, component, earlier) else None
        if component.wheel or component.sdist:
            package = copy.copy(kept and (kept.wheel or kept.sdist)) or published.known_pin(component)
            package.contents = package.contents if kept and kept.patches == pin.patches else None
            pin.wheel, pin.sdist = (package, None) if component.wheel else (None, package)
            pin.distribution = package.name if component.distribution is None else pin.distribution
            pin.version = pin.version or package.version
        if pin.git and name in self.moves.commits:
            pin.git.commit, pin.git.ref_kind, pin.git.described = self.moves.commits[name], "commit", None
        if component.kind in BUILT_KINDS:
            pin.build = self._draft_build(name, component, earlier)
        return pin

    def _draft_build(self, name: str, component: Component, before: ComponentPin | None) -> BuildPin:
        earlier = before.build if before else None
        path = self.project.dockerfile_of(name, component)
        # The generic Dockerfile of an earlier release is a pin like any other, and stays until it is updated.
        locked = earlier.dockerfile.sha256 if earlier and not self._is_updated(name, component, before) else None
        content = self.project.read_dockerfile(path, locked)
        check_dockerfile(content.decode(), path)
        inputs = earlier.inputs if earlier else {}
        build = BuildPin(
            dockerfile=self._keep(path, content),
            **stated_build_settings(component),
            inputs={key: self._draft_source(name, source, inputs.get(key)) for key, source in component.inputs.items()},
            packages=consistent(earlier.packages) if earlier else [],
        )
        if earlier and (component.cargo_lock or is_generic(content.decode())):
            build.crates, build.git_crates, build.rust = earlier.crates, earlier.git_crates, earlier.rust
        return build

    def _stays(self, name: str, source: Source, earlier: SourcePin | None) -> bool:
        same = earlier is not None and not any(in_source(name, source, earlier))
        return same and not self._is_updated(name, source, earlier)

    def _is_updated(self, name: str, source: Source, earlier: SourcePin | None) -> bool:
        return self.moves.includes(name, self.target) and (not self.moves.followed_only or is_followed(source, earlier))

    def _draft_source(self, name: str, source: Source, earlier: SourcePin | None) -> SourcePin:
        pin = SourcePin(source_checksum=source_checksum(source))
        if earlier and self._stays(name, source, earlier):
            pin.git, pin.file = copy.deepcopy((earlier.git, earlier.file))
        elif source.git:
            pin.git = pins.known_pin(source)
        elif source.url:
            pin.file = FilePin(url=without_credentials(source.url), sha256=source.stated_digest)
        return pin

    def _keep(self, path: str, content: bytes) -> ProjectFile:
        return ProjectFile(path, self.upstream.store.add(content))

    def look_up(self, name: str, pin: ComponentPin, earlier: ComponentPin | None) -> None:
        """Complete the draft in place."""
        component = self.target.components[name]
        if pin.build is None:
            return
        self._look_up_source(name, name, component, pin, earlier)
        for key, source in component.inputs.items():
            before = earlier.build.inputs.get(key) if earlier and earlier.build else None
            self._look_up_source(name, f"{name} (input {key})", source, pin.build.inputs[key], before)
        if pin.sdist and not pin.sdist.filename:
            pin.sdist = published.choose(self.upstream, name, component, None)
            self._newly_chosen.add(name)
        facts = self.facts[name] = self._facts(name, component, pin)
        if pin.build.dockerfile.path == GENERIC_DOCKERFILE and not facts.is_python:
            raise BadInput(
                f"{name} has no pyproject.toml or setup.py, so the generic Dockerfile cannot build it",
                hint=f"write dockerfiles/{name}.Dockerfile, or set `subdir`; a .whl takes `wheel` and `find-links`",
            )
        if component.distribution is None and facts.is_python:
            pin.distribution = canonical(facts.name or (Requirement(component.sdist).name if component.sdist else name))
        pin.version = component.version or facts.version or (pin.sdist.version if pin.sdist else None)
        if pin.git and pin.version is None and facts.version_from_tags:
            pin.git.described = pin.git.described or describe(self.upstream, name, pin.git, local_part=facts.local_part)
            pin.version = pin.git.described
        # The source chose it, and it becomes a file's name and a line that the resolver reads.
        if pin.distribution and not NAME.fullmatch(pin.distribution):
            message = f"{name}: {facts.name or pin.distribution!r} is not the name of a Python distribution"
            raise BadInput(message, hint="give its name as `distribution`")

    def fit_to_python(self, name: str, pin: ComponentPin, earlier: ComponentPin | None, python: str) -> None:
        """An sdist is chosen before the base is read. If it needs a newer Python, take the newest that does not."""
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
                raise Refused(message, hint="allow an older release, or choose a base with another Python") from error
            self.look_up(name, pin, earlier)

    def look_up_rust(
        self, name: str, pin: ComponentPin, earlier: ComponentPin | None, platform: str, base: LockedBase | None
    ) -> None:
        """Complete the crates and the toolchain, after `look_up`. The base is needed where there is no Cargo.lock."""
        component = self.target.components[name]
        updated = self.moves.includes(name, self.target) and not self.moves.followed_only
        pinner = RustPinner(self.upstream, name, component, pin, None if updated else earlier)
        pinner.pin(self.facts[name].cargo, generic=self._is_generic(pin), platform=platform, base=base)

    def _is_generic(self, pin: ComponentPin) -> bool:
        assert pin.build
        return is_generic(self.upstream.store.read(pin.build.dockerfile.sha256, pin.build.dockerfile.path).decode())

    def _look_up_source(self, name: str, what: str, source: Source, pin: SourcePin, earlier: SourcePin | None) -> None:
        if pin.git:
            moving = self.moves.includes(name, self.target)
            if pin.git.ref_kind is None or (source.commit and pin.git.ref_kind == "commit" and not earlier):
                pin.git = pins.resolve_ref(self.upstream, what, source, earlier.git if earlier else None, follow=moving)
            if earlier and earlier.git and earlier.git.commit == pin.git.commit and earlier.git.ref == pin.git.ref:
                pin.git.described = earlier.git.described
            if moving and source.commit and name in self.moves.names:
                self.upstream.workspace.progress.warn(f"{what} stays where `commit` in the target puts it")
            pin.git = pins.complete(self.upstream, what, pin.git, source.submodules)
            kept = earlier.git if earlier and not self._is_updated(name, source, earlier) else None
            pin.git.lfs = pin_lfs(self.upstream, what, source, pin.git, kept)
            stated = stated_commit(source, pin.git)
            if stated and pin.git.commit and not pin.git.commit.startswith(stated) and name not in self.moves.commits:
                pin.git.peeled = {stated: pin.git.commit}
        elif pin.file:
            pin.file.sha256 = self.upstream.download(what, [self.upstream.url(pin.file.url)], pin.file.sha256)

    def _facts(self, name: str, component: Component, pin: ComponentPin) -> SourceFacts:
        origin = (pin.git.commit, pin.git.submodules) if pin.git else pin.download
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
        facts = _SOURCE_FACTS.recall(self.upstream.store, key)
        if facts is None:
            with self.upstream.store.scratch() as scratch:
                write_source(self.upstream, name, pin, scratch / "src")
                facts = read_facts(scratch / "src", name, component, generic=generic)
            _SOURCE_FACTS.remember(self.upstream.store, key, facts)
        return facts
