"""A merge leaves other pins in a lock than its target states."""

import tomli_w

from tests.support.engine import docker
from tests.support.projects import errors

FILES_ONLY = "FROM scratch\nCOPY --from=src . /rootfs/opt/lib\n"


def test_the_lock_is_stale_and_locking_repairs_it_and_moves_nothing_else(tiny, tiny_base, registry, unique_name):
    tiny.write({"dockerfiles/lib.Dockerfile": FILES_ONLY})
    repo = tiny.repo("lib", {"data": "one"})
    repo.tag("v1", annotated=True)
    for name in ("pkg", "dep"):
        tiny.wheel(name, "1.0")
        tiny.wheel(name, "2.0")
    repository = f"{registry}/{unique_name('pushed')}"

    def lock_at(version):
        docker("tag", tiny_base(), f"{repository}:{version}")
        digest = docker("push", f"{repository}:{version}").rpartition("digest: ")[2].split()[0]
        docker("rmi", f"{repository}:{version}")
        refs = {"exact": repo.head, "tag-id": repo.git("rev-parse", "v1"), "branch": "main"}
        tables = [f'[components.{n}]\ngit = "{repo.path}"\nref = "{r}"\ndockerfile = "lib"\n' for n, r in refs.items()]
        body = f'packages = ["dep=={version}"]\n[components.pkg]\nwheel = "pkg=={version}"\n'
        tiny.target(body + "".join(tables), base=f"{repository}@{digest}")
        tiny("lock")
        return tiny.lock()

    theirs, old = lock_at("1.0"), repo.head
    new = repo.commit({"data": "two"})
    repo.tag("v1", annotated=True)
    merged, right = lock_at("2.0"), tiny.lock_path().read_bytes()
    assert tiny("lock", "--check").stdout == f"{tiny.name}: fresh\n"

    for name in ("exact", "tag-id"):
        merged["components"][name]["git"]["commit"] = old
    merged["components"]["pkg"]["wheel"] = theirs["components"]["pkg"]["wheel"]
    merged["packages"] = [theirs["packages"][0] | {"version": "2.0"}]
    merged["base"] |= {key: theirs["base"][key] for key in ("digest", "id", "diff-ids")}
    tiny.lock_path().write_text(tomli_w.dumps(merged))

    said = tiny("build", tiny.name, "--locked", expect=1).stderr
    assert f"the commit of exact: the target has {new}, and the lock has {old}" in said
    assert all(word in said for word in ("tag-id", "pkg 1.0", "dep-1.0-", theirs["base"]["digest"]))
    tiny("lock")
    assert tiny.lock_path().read_bytes() == right
    assert tiny.lock()["components"]["branch"]["git"]["commit"] == old


def test_an_entry_that_a_merge_dropped_fails_the_build_and_is_put_back(tiny, tiny_base):
    tiny.wheel("dep", "1.0")
    tiny.target('packages = ["dep", "kept>=1"]\nremove = ["gone"]', base=tiny_base(("kept", "1.0"), ("gone", "1.0")))
    tiny("lock")
    right = tiny.lock_path().read_bytes()
    tiny.lock_path().write_text(
        tomli_w.dumps({k: v for k, v in tiny.lock().items() if k not in ("packages", "remove")})
    )
    assert [finding["message"] for finding in errors(tiny.build(expect=1)["verdict"])] == [
        "the target asks for dep, the lock pins none, and the base has none",
        "the target removes gone, and the lock keeps it",
    ]
    tiny("lock")
    assert tiny.lock_path().read_bytes() == right
    tiny.build()
