"""Room on the disk is measured where the images go."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.engine import bootstrap_base, docker
from tests.support.projects import Scratch


@pytest.mark.heavy
def test_containerds_own_disk_is_measured_and_not_dockers(make_engine, tmp_path):
    engine = make_engine("containerd")
    root = Path(docker("info", "--format", "{{.DockerRootDir}}", env=engine.env)).with_name("containerd")
    engine.stop()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", root], check=True)
    try:
        engine.start()
        project = Scratch(tmp_path, "app", bootstrap_base(engine.env), engine.env)
        project.wheel("big", "1.0", files={"big/data": os.urandom(5 * 2**20)})
        project.target('packages = ["big"]')
        project("lock")
        disk = os.statvfs(root)
        nearly_full = (disk.f_blocks - disk.f_bfree) * disk.f_frsize + 8 * 2**20
        subprocess.run(["mount", "-o", f"remount,size={nearly_full}", root], check=True)
        assert "too little disk at containerd's image store" in project("build", "app", expect=3).stderr
        subprocess.run(["mount", "-o", "remount,size=1g", root], check=True)
        project("build", "app")
        project.close()
    finally:
        engine.stop()
        subprocess.run(["umount", "--lazy", "--quiet", root])
