"""What the target asks for is in the image, and what our wheels really require: `lock` read only static metadata."""

from __future__ import annotations

from collections.abc import Iterator

from imagebuilder.common.text import canonical
from imagebuilder.model.contradictions import lost_entries
from imagebuilder.model.interpreter import Interpreter, requirements, satisfies
from imagebuilder.model.verdict import Finding
from imagebuilder.verify.checks.subject import Subject


def check(subject: Subject) -> Iterator[Finding]:
    lock, python = subject.lock, subject.python
    if python is None:
        return
    held = {name: distribution.version for name, distribution in python.distributions.items()}
    for message in lost_entries(subject.target, lock, held) if subject.target else ():
        yield Finding(check="requirements", message=message, hint=f"run `imagebuilder lock {lock.target}`")
    built = {pin.distribution: name for name, pin in lock.installed().items() if pin.build and pin.distribution}
    unforeseen = {distribution for distribution, name in built.items() if lock.components[name].version is None}
    # One build may make several wheels, and the lock names at most one of them.
    makers = {
        path: name for name, paths in subject.component_files.items() if lock.components[name].build for path in paths
    }
    further = {name: makers.get(f"{found.info_path}/METADATA") for name, found in python.distributions.items()}
    further_built = {name: maker for name, maker in further.items() if maker and name not in built}
    built |= further_built
    added = {package.name for package in lock.packages} | {pin.distribution for pin in lock.installed().values()}
    interpreter = Interpreter(python.layout, lock.platform)
    for asker, distribution in python.distributions.items():
        if asker not in built and not (unforeseen and asker in added):
            continue
        for requirement in filter(interpreter.applies, requirements(distribution.metadata.requires)):
            name = canonical(requirement.name)
            found = python.distributions[name].version if name in python.distributions else None
            if name in lock.unchecked_requirements or satisfies(found, requirement):
                continue
            if asker in built or name in unforeseen:
                requirement.marker = requirement.url = None
                which = f"its wheel {asker} " if asker in further_built else ""
                yield Finding(
                    check="requirements",
                    component=built.get(asker, asker),
                    message=f"{which}requires {requirement}, which the image does not meet",
                    expected=str(requirement),
                    found=found or "not installed",
                    hint=f'add "{requirement}" to `packages`, or overrule it in [dependencies.{name}]',
                )
