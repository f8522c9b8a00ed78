"""Gives planned commands to the real argument parsers in an image."""

import json
from pathlib import Path

from tests.support.engine import docker
from tests.unit.plan.planning import binding, options


def commands(plans, programs):
    for deployment in (deployment for plan in plans for deployment in plan.deployments):
        for process in deployment.processes():
            given = options(binding(deployment).argv(process))
            if (program := " ".join(given.pop(""))) in programs:
                yield program, [[name, *words] for name, words in given.items()]


def rejected_in(image, given):
    script = Path(__file__).with_name("parse_commands.py").read_text()
    run = ["run", "--rm", "-i", "--network=none", image]
    return json.loads(docker(*run, "python3", "-c", script, input=json.dumps(given)).splitlines()[-1])
