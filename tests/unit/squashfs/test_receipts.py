import zlib

import msgspec
import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import Refused
from imagebuilder.model.site import Site, load_site
from imagebuilder.model.verdict import Finding, FindingCode, Verdict
from imagebuilder.run.images import ImageFinder
from imagebuilder.run.options import RunOptions
from imagebuilder.run.runtimes.squashfs.images import from_receipt
from imagebuilder.squashfs.receipt import Receipt, as_of_today, files_path
from imagebuilder.store.workspace import Workspace
from tests.unit.plan.planning import Recipes

TARGET = 'hardware = "cpu"\nbase = "base:1"\n'


def test_a_waiver_that_was_withdrawn_after_export_no_longer_counts(tmp_path):
    recipes, path, digest = Recipes(tmp_path), tmp_path / "image.sqsh", digest_of(b"")
    files_path(path).write_bytes(zlib.compress(msgspec.msgpack.encode([])))
    same = {"image_id": digest, "platform": "linux/amd64"}
    findings = [Finding(check="libraries", message="libx.so is missing", waived="unused")]
    verdict = Verdict(ok=True, target="cpu", hardware="cpu", lock_digest=digest, image="i", findings=findings, **same)
    facts = {"sha256": digest, "size": 0, "files_sha256": digest, "env": {}, "python": None, "python_folders": []}
    receipt = Receipt(verdict=verdict, **facts, **same)
    with Workspace.open() as workspace:
        waived, cpu = (
            ImageFinder(workspace, recipes.project, Site(), name, RunOptions()) for name in ("waived", "cpu")
        )
        recipes.write("locks/waived.toml", f'{TARGET}[[waivers]]\ncheck = "libraries"\nreason = "still unused"\n')
        assert from_receipt(waived, path, receipt).image.record.verified
        with pytest.raises(Refused, match=r"libx\.so is missing"):
            from_receipt(cpu, path, receipt)


@pytest.mark.parametrize(
    ("said", "more", "ok"),
    [
        ("no embedded GPU code", "", True),
        ("no embedded GPU code", "gpu-code = true", False),
        ("no embedded GPU code", 'gpu-code = true\n[[waivers]]\ncheck = "gpu-code"\nreason = "unused"', True),
        ("has GPU code for gfx942 in 1 of 1 files with GPU code", "gpu-code = true", True),
    ],
)
def test_gpu_code_that_was_demanded_after_export_is_required(tmp_path, said, more, ok):
    recipes, digest = Recipes(tmp_path), digest_of(b"")
    recipes.write("locks/gpu.toml", f'hardware = "mi300x"\nbase = "b"\n[components.kv]\nwheel = "kv"\n{more}')
    findings = [Finding(check="gpu-code", component="kv", severity="note", message=said)]
    about = {"target": "gpu", "hardware": "mi300x", "platform": "linux/amd64", "image": "i"}
    verdict = Verdict(ok=True, lock_digest=digest, image_id=digest, findings=findings, **about)
    assert as_of_today(verdict, recipes.project.target("gpu")).ok == ok


@pytest.mark.parametrize(
    ("stored", "ok"),
    [
        # Release 0.1 wrote no code.
        ({"message": "has GPU code for gfx942 in 1 of 1 files with GPU code"}, True),
        ({"message": "none of its GPU code is for gfx942", "severity": "warning"}, False),
        ({"message": "its GPU code is unknown, as it cannot be read", "severity": "warning"}, False),
        ({"message": "has no machine code for gfx942", "severity": "warning", "path": "/kv/_C.so"}, True),
        ({"message": "reworded", "code": FindingCode.GPU_CODE_PRESENT}, True),
        ({"message": "has GPU code for other GPUs only", "code": FindingCode.GPU_CODE_ABSENT}, False),
    ],
)
def test_a_stored_finding_counts_by_its_code_or_else_by_the_releases_wording(tmp_path, stored, ok):
    recipes, digest = Recipes(tmp_path), digest_of(b"")
    recipes.write("locks/gpu.toml", 'hardware = "mi300x"\nbase = "b"\n[components.kv]\nwheel = "kv"\ngpu-code = true')
    findings = [{"check": "gpu-code", "component": "kv", "severity": "note", **stored}]
    about = {"target": "gpu", "hardware": "mi300x", "platform": "linux/amd64", "image": "i"}
    text = msgspec.json.encode({"ok": True, "lock_digest": digest, "image_id": digest, "findings": findings, **about})
    assert as_of_today(msgspec.json.decode(text, type=Verdict), recipes.project.target("gpu")).ok == ok


def test_a_sites_registry_is_read_as_push_reads_it(tmp_path):
    (tmp_path / "site.yaml").write_text("registry: docker://registry.example/team/\n")
    assert load_site(tmp_path / "site.yaml").registry == "registry.example/team"
