"""Random graphs of libraries: the check must say what this machine's dynamic loader does."""

import os
import random
import subprocess

from tests.support.kernels import compile_c
from tests.support.scenes import Scene, severities

HOST = "#include <dlfcn.h>\nint main(int count, char **arguments) { return !dlopen(arguments[1], RTLD_NOW); }"
FOLDERS = ["a", "b", "c"]


def write_graph(root, chance):
    """A module and three libraries, some in two copies, each with random links, uses and search paths."""
    built = {}
    for name in ("three", "two", "one", "_ext"):
        for folder in chance.sample(FOLDERS, 1 if name == "_ext" else chance.choice([1, 2, 2])):
            links = [other for other in built if chance.random() < 0.6]
            uses = [other for other in built if chance.random() < (0.8 if other in links else 0.15)]
            path = ":".join(f"$ORIGIN/../{other}" for other in chance.sample(FOLDERS, 2))
            flags = chance.choice([[], *([f"-Wl,--{word}-new-dtags,-rpath,{path}"] for word in ("enable", "disable"))])
            source = "".join(f"void {other}(void);" for other in uses) + "void use(void) {"
            source += "".join(f"{other}();" for other in uses) + "}"
            source += f"void {name}(void) {{}}" if chance.random() < 0.85 else ""
            (root / "versions").write_text(f"{chance.choice(['V1'] * 6 + ['V2'])} {{ global: {name}; }};")
            file = root / folder / (f"{name}.so" if name == "_ext" else f"lib{name}.so")
            flags += [f"-Wl,-soname,{file.name},--version-script={root}/versions"]
            last = compile_c(file, source, *(built[other] for other in links), *flags)
        built[name] = last
    return built["_ext"]


def test_random_graphs(tmp_path, make):
    subprocess.run(["gcc", "-xc", "-", "-o", tmp_path / "host", "-ldl"], input=HOST, text=True, check=True)
    outcomes = []
    for seed in range(int(os.environ.get("IMAGEBUILDER_TEST_GRAPHS", 30))):
        root, chance = tmp_path / str(seed), random.Random(seed)
        root.mkdir()
        module = write_graph(root, chance)
        scene = Scene(root, make)
        scene.files |= {str(path): path for path in root.glob("*/*.so")}
        scene.rootfs_component("pkg", {str(module): module})
        for folders in ([], chance.sample(FOLDERS, 1), chance.sample(FOLDERS, 3)):
            env = {"LD_LIBRARY_PATH": ":".join(str(root / folder) for folder in folders)}
            loads = subprocess.run([tmp_path / "host", module], env=env).returncode == 0
            findings = scene.check("loadability", env=env)
            assert loads == ("error" not in severities(findings)), (seed, env, findings)
            outcomes.append(loads)
    assert 0.2 < sum(outcomes) / len(outcomes) < 0.8
