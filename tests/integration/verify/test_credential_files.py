"""Files such as ~/.netrc fail an image if the lock added them, and warn if the base has them."""

from tests.support.engine import docker
from tests.support.projects import errors

DOCKERFILE = """FROM scratch
COPY --from=src data /rootfs/root/.netrc
COPY --from=src data /rootfs/home/app/.ssh/id_ed25519
COPY --from=src empty /rootfs/root/.git-credentials
"""
WAIVER = '[[waivers]]\ncheck = "credentials"\ncomponent = "tool"\nreason = "they are made up"\n'


def test_what_a_component_installs_is_not_pushed_until_it_is_waived(real, derive_image, registry):
    base = derive_image(real.base, ["RUN echo made-up | tee /root/.pypirc /root/.netrc"])
    table = f'[components.tool]\ngit = "{real.repo("tool", {"data": "also made up", "empty": ""}).path}"\n'
    real.write({"dockerfiles/tool.Dockerfile": DOCKERFILE})
    real.target(table, base=base)
    built = real.build(expect=1)
    try:
        failed = [(error["check"], error["component"], error["path"]) for error in errors(built["verdict"])]
        assert failed == [("credentials", "tool", "/root/.netrc"), ("credentials", "tool", "/home/app/.ssh/id_ed25519")]
        warned = [finding["path"] for finding in built["verdict"]["findings"] if finding["severity"] == "warning"]
        assert "/root/.pypirc" in warned
        refusal = real("push", real.name, "--image", built["image_id"], "--registry", registry, expect=1)
        assert "usually holds a credential" in refusal.stdout + refusal.stderr
        real.target(table + WAIVER, base=base)
        assert real.build()["verdict"]["ok"]
    finally:
        docker("rmi", built["image_id"], check=False)
