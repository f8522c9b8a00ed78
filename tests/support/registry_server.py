"""A real image registry on loopback."""

import json
import re
import subprocess
import time

from tests.support.programs import tool_path


class Registry:
    """`address` is host:port. `settings` are further top-level sections of the registry's configuration."""

    def __init__(self, folder, settings=None):
        self.folder = folder
        self.storage = folder / "storage"
        self.log = folder / "registry.log"
        self.settings = settings or {}
        # The kernel picks the port, so parallel workers cannot race for one.
        self.address = "127.0.0.1:0"
        self.process = None
        self.start()

    def __str__(self):
        return self.address

    def start(self):
        """Start, or start again at the same address with the same contents."""
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}, "delete": {"enabled": True}},
            **self.settings,
            "http": {"addr": self.address, **self.settings.get("http", {})},
        }
        (self.folder / "config.yml").write_text(json.dumps(config))
        command = [tool_path("registry", "docker-registry"), "serve", self.folder / "config.yml"]
        with self.log.open("wb") as log:
            # No environment: it would take any REGISTRY_* variable as a setting.
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env={})
        deadline = time.monotonic() + 60
        while not (listening := re.search(r'listening on (127\.0\.0\.1:\d+)[",]', self.log.read_text())):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise AssertionError(f"the registry did not start:\n{self.log.read_text()}")
            time.sleep(0.02)
        self.address = listening[1]

    def stop(self):
        self.process.kill()
        self.process.wait()
