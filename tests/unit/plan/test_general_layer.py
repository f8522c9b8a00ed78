import msgspec
import pytest

from imagebuilder.common.digests import digest_of
from imagebuilder.common.errors import BadInput, Refused, Unavailable
from imagebuilder.model.lock import BasePin, ComponentPin, GitPin, Lock
from imagebuilder.model.lock_file import write_lock
from imagebuilder.model.plan import Binding, CountProbe, cell_digest
from imagebuilder.plan import exec_plan, require_runnable, secret_values
from tests.unit.plan.planning import BENCHMARK, binding, bound


def benchmark_of(plan):
    return plan.deployments[0].cells[0].benchmark


def test_services_get_nodes_ports_and_an_order(recipes):
    (deployment,) = recipes.plan("""
        target: gpu
        nodes: 2
        ports: {api: {count: 2}, front: 8000}
        services:
          front:
            command: front ${{ port.front }} http://${{ nodes[1].address }}:${{ port.api + 1 }}
            after: [worker]
            gpus: 1
            ready: [{port: front}, {log: up}, {command: "check ${{ port.front }}"}]
          worker:
            command: worker ${{ node.index }} ${{ node.hostname }}
            node: all
            gpus: 2
            files: {w.json: {port: "${{ port.api }}", text: "${{ str(port.api) }}", at: "${{ node.address }}"}}
            ready: {port: api, path: /health, count: {key: up, where: {kind: [a, b]}, at-least: 2}}
        benchmark: {command: client, gpus: all, node: 1}
    """).deployments
    assert [(p.name, p.node, p.gpus, p.after) for p in deployment.services] == [
        ("worker-0", 0, [1, 2], []),
        ("worker-1", 1, [0, 1], []),
        ("front", 0, [0], ["worker-0", "worker-1"]),
    ]
    assert bound(deployment)["front"] == ["front", "8000", "http://IP1:40001"]
    assert bound(deployment)["worker-1"] == ["worker", "1", "host1"]
    assert binding(deployment).files(deployment.services[1]) == {
        "/imagebuilder/files/w.json": '{"port":40000,"text":"40000","at":"IP1"}'
    }
    assert deployment.services[0].ready == [CountProbe("api", "/health", "up", {"kind": ["a", "b"]}, 2)]
    assert deployment.services[0].ready[0].count({"up": [{"kind": "a"}, {"kind": "c"}, 1, {"kind": "b"}]}) == 2
    assert deployment.cells[0].labels.gpus == 11


def test_binding_never_reads_text_again(recipes):
    text = "target: cpu\nvars: {v: a}\nports: [p]\nbenchmark: {command: 'x ${{ v }} ${{ node.address }}'}"
    awkward = '${{ port.p }} <port.p> {0} $HOME "; x'
    plan = recipes.plan(text, variables=[f"v={awkward}"], env=[f"A={awkward}"])
    assert bound(plan.deployments[0])["benchmark"] == ["x", awkward, "IP0"]
    assert benchmark_of(plan).env["A"].value == awkward
    with pytest.raises(Unavailable):
        Binding(run="r", addresses=['"'], hostnames=["h"]).argv(benchmark_of(plan))


def test_flags_become_options(recipes):
    argv = recipes.argv("""
        target: cpu
        benchmark:
          command: x 'a b' ${{ null }} ${{ range(1, 3) }}
          flags:
            on: true
            off: false
            no-x: false
            gone: null
            text: "true"
            -n: [1, 2]
            empty: ""
            json: {a: 3.00, b: "1", c: 007, d: on, e: null, f: [true, é]}
    """)
    assert argv["benchmark"] == [
        *("x", "a b", "1", "2", "--on", "--no-off", "--x", "--text", "true", "-n", "1", "2", "--empty", ""),
        *("--json", '{"a":3.00,"b":"1","c":"007","d":"on","e":null,"f":[true,"é"]}'),
    ]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("2 * n * (1 + 3)", "112"),
        ("n / 2", "7"),
        ("n / 4", "3.5"),
        ("n // 4 + n % 4 - -1", "6"),
        ("version", "3.10"),
        ("version == '3.1'", "false"),
        ("n == 14 and n > 9", "true"),
        ("'a' if off else 'b'", "b"),
        ("not zero", "true"),
        ("min(n, 9) + max(n, 9) + int(2.9)", "25"),
        ("join(range(1, 4), ',')", "1,2,3"),
        ("sizes['14']", "big"),
        ("sizes[n]", "big"),
        ("double", "28"),
    ],
)
def test_expressions(recipes, expression, value):
    names = "{n: 14, version: 3.10, off: false, zero: 0, sizes: {14: big}, double: '${{ 2 * n }}'}"
    text = f'target: cpu\nvars: {names}\nbenchmark: {{command: [x, "${{{{ {expression} }}}}"]}}'
    assert recipes.argv(text)["benchmark"] == ["x", value]


SWEEP = """
    target: cpu
    servers: shared
    vars: {size: 1}
    sweep: {concurrency: [1, 2]}
    services: {s: {command: "s ${{ size }}"}}
    benchmark: {command: "client ${{ concurrency }}"}
    arms:
      a:
      b: {sweep: {concurrency: 3}}
      c: [{vars: {size: 2}}, {sweep: {text: [../x, "..:x"], concurrency: [4]}}]
      d: {servers: fresh, vars: {size: 2}}
"""


def test_servers_are_shared_only_while_they_are_the_same(recipes):
    plan = recipes.plan(SWEEP)
    assert [[(cell.arm, cell.labels.concurrency) for cell in d.cells] for d in plan.deployments] == [
        [("a", 1), ("a", 2), ("b", 3)],
        [("c", 4), ("c", 4)],
        [("d", 1)],
        [("d", 2)],
    ]
    names = [cell.name for _, cell in plan.cells()]
    assert len(set(names)) == 7
    assert "/" not in "".join(names)


def test_only_and_set(recipes):
    plan = recipes.plan(SWEEP, only=["a", "d_*-9"], variables=["concurrency=8,9", "size=5"])
    assert [cell.name for _, cell in plan.cells()] == ["a_concurrency-8", "a_concurrency-9", "d_concurrency-9"]
    assert {tuple(bound(deployment)["s"]) for deployment in plan.deployments} == {("s", "5")}
    recipes.refuses(SWEEP, "no arm or cell matches 'e'", only=["e"])
    recipes.refuses(SWEEP, "no variable 'sise'.*mean 'size'", variables=["sise=1"])


def test_one_precedence_for_the_environment(recipes):
    recipes.write("site.yaml", "env: {C: site, D: site}\nrdma-devices: [mlx5_0, mlx5_2]\ninterface: eth0\n")
    text = """
        target: cpu
        env: {BAKED: recipe, B: recipe, C: recipe, D: recipe, NCCL_IB_HCA: recipe}
        benchmark: {command: x, env: {B: role, C: role, D: role}}
    """
    env = benchmark_of(recipes.plan(text, env=['D={"a": "b c"}'])).env
    assert {name: (variable.value, variable.origin, list(variable.overrides)) for name, variable in env.items()} == {
        "BAKED": ("recipe", "recipe", ["image"]),
        "B": ("role", "role", ["recipe"]),
        "C": ("site", "site", ["recipe", "role"]),
        "D": ('{"a": "b c"}', "-e", ["recipe", "role", "site"]),
        "NCCL_IB_HCA": ("mlx5_0,mlx5_2", "site", ["recipe"]),
        "MORI_RDMA_DEVICES": ("mlx5_0,mlx5_2", "site", []),
        "NCCL_SOCKET_IFNAME": ("eth0", "site", []),
        "GLOO_SOCKET_IFNAME": ("eth0", "site", []),
        "PYTHONNOUSERSITE": ("1", "default", []),
    }
    printed = recipes.dry_run("-e", "D=a b").stdout
    assert "B=role  (role recipes/r.yaml:3; over recipe)" in printed
    assert "D='a b'  (-e; over recipe, role, site)" in printed


def test_secrets_are_in_the_plan_by_name_alone(recipes):
    given = ["HF_TOKEN=abc", "PROXY=http://me:hunter2@proxy", "BARE", "MAX_TOKENS=5"]
    plan = recipes.plan(f"target: cpu\nsecrets: [OTHER]\nenv: {{OPENAI_API_KEY: EMPTY}}\n{BENCHMARK}", env=given)
    assert benchmark_of(plan).secrets == ["BARE", "HF_TOKEN", "OTHER", "PROXY"]
    assert secret_values(given) == {"HF_TOKEN": "abc", "PROXY": "http://me:hunter2@proxy"}
    assert b"abc" not in msgspec.json.encode(plan)
    assert b"hunter2" not in msgspec.json.encode(plan)


def test_scripts_are_hashed_and_only_real_changes_move_a_cells_digest(recipes):
    text = "target: cpu\nenv: {A: 1}\nscripts: {c: bench/c.py}\nbenchmark: {command: 'python3 ${{ scripts.c }}'}"
    recipes.write("bench/c.py", "one")

    def digest(text):
        return cell_digest(*next(recipes.plan(text).cells()))

    first, process = digest(text), benchmark_of(recipes.plan(text))
    assert (process.scripts[0].sha256, process.scripts[0].destination) == (digest_of(b"one"), process.argv[1])
    assert digest(f"# a comment\n{text}") == first
    assert digest(text.replace("A: 1", "A: 2")) != first
    recipes.write("bench/c.py", "two")
    assert digest(text) != first


def test_weights_come_from_the_site(recipes):
    text = "target: cpu\nmodel: {name: org/m}\nbenchmark: {command: 'x ${{ model.path }}'}"
    with pytest.raises(BadInput, match="weights of org/m"):
        require_runnable(recipes.plan(text))
    recipes.write("site.yaml", "models: {org/m: weights}\n")
    assert "does not exist" in recipes.plan(text).lacking[0]
    recipes.write("weights/config.json", "{}")
    plan = recipes.plan(text)
    require_runnable(plan)
    (mount,) = benchmark_of(plan).mounts
    assert (mount.source, mount.destination, mount.writable) == (str(recipes.root / "weights"), "/model", False)


def test_exec_takes_its_words_as_they_are(recipes):
    with pytest.raises(BadInput, match="not UTF-8"):
        exec_plan(recipes.project, "gpu", ["\udcff"])
    words = ["echo", "${{ run }}", "&&", ""]
    process = benchmark_of(exec_plan(recipes.project, "gpu", words, mounts=["/a:b:/c:rw"], gpus=2))
    assert (process.argv, process.gpus) == (words, [0, 1])
    assert [(m.source, m.destination, m.writable) for m in process.mounts] == [("/a:b", "/c", True)]


def lock_with(recipes, name="gpu.lock", version="0.5.5rc5+rocm7.2", pending=()):
    digest = digest_of(b"")
    git = GitPin(url="u", commit="aaf7c0d3" * 5)
    pin = ComponentPin(source_checksum=digest, kind="base", version=version, git=git)
    base = BasePin(reference="base:1", id=digest, diff_ids=[digest])
    fields = {"format": 1, "target": "gpu", "target_checksum": digest, "hardware": "h100", "platform": "linux/amd64"}
    path = recipes.root / "locks" / name
    write_lock(path, Lock(**fields, base=base, components={"lmcache": pin}, pending=list(pending)))
    return path


def requiring(wanted, name="lmcache"):
    return f"target: gpu\nrequires: {{{name}: '{wanted}'}}\n{BENCHMARK}"


@pytest.mark.parametrize("wanted", ["==0.5.5rc5+rocm7.2", "0.5.5rc5+rocm7.2", ">=0.5", "*", "aaf7c0d3", "AAF7C0D"])
def test_a_requirement_that_the_lock_meets(recipes, wanted):
    lock_with(recipes)
    assert recipes.plan(requiring(wanted, "LMCache")).unchecked == [
        "the lock of gpu is stale, so a run first needs `imagebuilder lock gpu`"
    ]


@pytest.mark.parametrize("pending", [[], ["the base"]])
@pytest.mark.parametrize("wanted", ["==0.5.5.dev114+rocm7.2", "0.5.5rc5+rocm7.20", "0.5.5", "<0.5", "aaf7c0d4"])
def test_a_requirement_that_the_lock_contradicts(recipes, wanted, pending):
    lock_with(recipes, pending=pending)
    recipes.refuses(requiring(wanted), "r.yaml:2: .* and the lock of gpu has (0.5.5rc5.rocm7.2|aaf7c0d3)", kind=Refused)


def test_what_a_lock_leaves_open_is_said_and_never_passed_in_silence(recipes):
    lock_with(recipes, version=None, pending=["lmcache"])
    assert "lmcache 1.0 is not checked" in recipes.plan(requiring("1.0")).unchecked[-1]
    lock_with(recipes, version=None)
    recipes.refuses(requiring("1.0"), "has no version for it", kind=Refused)
    recipes.refuses(requiring("1.0", "torch"), "requires torch, which the lock of gpu does not have", kind=Refused)


def test_a_named_lock_is_the_one_that_counts(recipes):
    lock_with(recipes)
    old = lock_with(recipes, "old.lock", version="3.1")
    recipes.refuses(
        f"target: gpu\nrequires: {{lmcache: 3.10}}\n{BENCHMARK}", "3.10, .* has 3.1 ", Refused, lock_file=old
    )
    assert "0.5.5rc5+rocm7.2" in recipes.dry_run(expect=1).stderr


def using(expression):
    return f'benchmark: {{command: [x, "${{{{ {expression} }}}}"]}}'


DOUBLING = "vars: {v0: [a], " + ", ".join(f'v{n}: "${{{{ {[f"v{n - 1}"] * 9} }}}}"' for n in range(1, 18)) + "}"
REFUSED = [
    ("scripts: {a: missing.py}", "there is no script .*missing.py"),
    ("scripts: {a: ../x.py}", "outside the project"),
    ("scripts: {a: 'shipped:nedle'}", "mean 'needle'"),
    ("mounts: [{source: missing, destination: /a}]", "there is no .*missing to mount"),
    ("mounts: [{source: /a, destination: //results/../results/a}]", "/results/a is imagebuilder's own"),
    ("env: {HF_TOKEN: hf_0123456789}", "HF_TOKEN looks like a credential"),
    ("services: {a: {command: a, flags: {api-key: sk-0123456789}}}", "api-key looks like a credential"),
    ("services: {a: {command: a --api-key sk-0123456789}}", "--api-key looks like a credential"),
    ("services: {a: {command: [a, --hf-token=hf_0123456789]}}", "--hf-token looks like a credential"),
    ("vars: {k: sk-0123456789}\nservices: {a: {command: a, flags: {api-key: '${{ k }}'}}}", "like a credential"),
    ("env: {A B: 1}", "cannot name a variable"),
    ("sweep: {c: []}", "must be a list"),
    ("sweep: {c: [1, 1]}", "twice"),
    ("sweep:\n  c: 1,2", "write a list"),
    ("vars: {port: 1}", "built-in"),
    ("vars: {max-len: 1}", "a dash would be a minus"),
    ("ports: {a: 70000}", "a port must be from 1 to 65535"),
    ("ports: {a: {number: 1, fixed: true}, b: {number: 1, fixed: true}}", "both fixed at 1"),
    ("services: {a: {command: a, after: [b]}, b: {command: b, after: [a]}}", "`after` goes in a circle"),
    ("services: {api: {command: a}, b: {command: b, after: [apl]}}", "no service.*mean 'api'"),
    ("services: {benchmark: {command: a}}", "already named benchmark"),
    ("services: {a: {command: a, gpus: 1}}", "cpu is built for none"),
    ("services: {a: {command: a, target: gpu, gpus: 9}}", "asks for 9 GPUs, and node 0 has 8"),
    ("services: {a: {command: a, target: gpus}}", "no target 'gpus'.*mean 'gpu'"),
    ("services: {a: {command: a, target: arm}}", "cannot run both"),
    ("services: {a: {command: a, ready: {port: 8000}}}", "not the name of one of `ports`"),
    ("services: {a: {command: a, ready: {log: a, alive: 1}}}", "takes one of"),
    ("services: {a: {command: a, timeout: 10m}}", "expected a number, found '10m'"),
    ("services: {a: {command: ''}}", "is empty"),
    ("services: {a: {command: a && b}}", "no shell reads the command"),
    ("services: {a: {command: a 'b}}", "no closing quotation"),
    ("nodes: 1\nservices: {a: {command: a, node: 1}}", "the processes need 2"),
    (f"ports: [p]\n{using('port.p + 1')}", "not kept free.*count: 2"),
    (f"ports: [http]\n{using('port.htp')}", "mean 'http'"),
    (f"vars: {{a: '${{{{ b }}}}', b: '${{{{ a }}}}'}}\n{using('a')}", "circle: a → b → a"),
    (f"{DOUBLING.replace(chr(39), '')}\n{using('v17')}", "longer than the limit"),
    (using("concurency"), "unknown name 'concurency'"),
    (using("nodes[1].address"), "nodes has 1 entries"),
    (using("1 / 0"), "division by zero"),
    (using("9 ** 9 ** 9"), "cannot hold"),
    (using("1e999"), "too large"),
    (using("range(0, 1000000000)"), "at most"),
    (using("open('x')"), "unknown function 'open'"),
    (using("results.__class__"), "has no parts"),
    (using("1 +"), "cannot read the expression"),
    ("benchmark: {command: 'x ${{ a'}", "never closed"),
]


@pytest.mark.parametrize(("lines", "expected"), REFUSED, ids=[expected for _, expected in REFUSED])
def test_refused_with_file_and_line(recipes, lines, expected):
    text = (
        f"target: cpu\n{lines}\n{'' if 'benchmark: {command: [x' in lines or lines.startswith('bench') else BENCHMARK}"
    )
    recipes.refuses(text, rf"^recipes/r.yaml:\d: .*{expected}")


def test_a_sweep_past_the_limit_is_refused_before_it_is_expanded(recipes):
    axes = ", ".join(f"{name}: '${{{{ range(0, 1000) }}}}'" for name in "abc")
    recipes.refuses(f"target: cpu\nsweep: {{{axes}}}\n{BENCHMARK}", "1000000000 cells, and the limit is 10000")
