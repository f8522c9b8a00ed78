"""A stand-in for pyxis and enroot, which no package source here has. It is written from their sources.

As `srun`, it takes pyxis's options off the command line, refuses any that pyxis lacks, and hands the rest to the real
srun. The task then does what pyxis's part of slurmstepd and `enroot start` do. As `enroot`, it lists and removes.

Its folder holds what a test may change or look at:

    etc/           the cluster's /etc/enroot: enroot.conf, mounts.d, environ.d and hooks.d
    pyxis.conf     `container_scope`, and the `seconds` that unpacking and starting each take
    NODE.fstab     mounts that every step on that node sees, to give the node disks or devices of its own
    data/NODE/     the unpacked containers
    calls.jsonl    each container's options
    events         a line for each `create` and `remove`, and for each run of a vendor's hook
"""

import contextlib
import ctypes
import fcntl
import json
import os
import pwd
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

WITH_VALUE = {"container-image", "container-mounts", "container-workdir", "container-name", "container-env"}
SWITCHES = {"container-readonly", "container-writable"}
SWITCHES |= {f"{no}container-{what}" for no in ("", "no-") for what in ("mount-home", "remap-root", "entrypoint")}
NOT_FOR_ENROOT = re.compile(r"LD_LIBRARY_PATH|LD_PRELOAD|ENROOT_(LIBRARY|SYSCONF|RUNTIME|CACHE|DATA|TEMP)_PATH")
SYSTEM_MOUNTS = """
/proc /proc none rbind
/sys /sys none rbind
/dev /dev none rbind
tmpfs /tmp tmpfs
tmpfs /var/run tmpfs
tmpfs /var/lock tmpfs
/etc/hosts /etc/hosts none bind,ro
/etc/resolv.conf /etc/resolv.conf none bind,ro
"""
RESTRICTED_DEVICES = ("zero", "null", "full", "urandom", "random", "pts", "ptmx", "tty", "shm")
LOCK = ".enroot.lock"
NEW_MOUNTS, NEW_USER = 0x20000, 0x10000000
OPTIONAL_NAMESPACES = {"ENROOT_UNSHARE_NET": 0x40000000, "ENROOT_UNSHARE_IPC": 0x8000000}
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE, DETACH = 1, 32, 4096, 16384, 1 << 18, 2
libc = ctypes.CDLL(None, use_errno=True)


class Failure(Exception):
    pass


def install(folder, real_srun):
    """Fill a new folder, which must then come first on PATH."""
    for name in ("mounts.d", "environ.d", "hooks.d"):
        (folder / "etc" / name).mkdir(parents=True)
    (folder / "etc/mounts.d/10-system.fstab").write_text(SYSTEM_MOUNTS)
    (folder / "etc/environ.d/10-terminal.env").write_text("TERM=${TERM}\n")
    for name, more in (("srun", real_srun), ("enroot", "")):
        (folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {name} {folder} {more} "$@"\n')
        (folder / name).chmod(0o755)


def srun(folder, real_srun, *words):
    count = next((index for index, word in enumerate(words) if not word.startswith("-")), len(words))
    own, others = {}, []
    for word in words[:count]:
        name, equals, value = word[2:].partition("=")
        if "container-" not in name:
            others.append(word)
        elif name in (WITH_VALUE if equals else SWITCHES):
            own[name] = value
        else:
            sys.exit(f"srun: unrecognized option '{word}'")
    if own:
        append(folder / "calls.jsonl", json.dumps(own))
    task = []
    if own or any(folder.glob("*.fstab")):
        task = [sys.executable, "-IS", __file__, "task", folder, json.dumps(own)]
    os.execve(real_srun, [real_srun, *others, *task, *words[count:]], given_environment())


def given_environment():
    """Python adds a locale to the environment that it was started with."""
    return parsed_environment(Path("/proc/self/environ").read_bytes())


def parsed_environment(environ):
    return dict(item.split("=", 1) for item in os.fsdecode(environ).split("\0")[:-1])


def enroot(folder, command, *words):
    if command == "version":
        print("3.5.0")
    elif command == "list":
        print(*sorted(os.listdir(data_path(folder))), sep="\n")
    elif command == "remove" and words[0] in ("-f", "--force"):
        for name in words[1:]:
            remove(folder, data_path(folder) / name)
    else:
        sys.exit("Usage: enroot COMMAND [ARG...]")


def task(folder, encoded, *command):
    options = json.loads(encoded)
    job_env = given_environment()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these.
        signal.signal(number, signal.SIG_DFL)
    own_disks = folder / f"{node()}.fstab"
    if own_disks.exists():
        unshare()
        mount_all(Path("/"), own_disks.read_text())
    if not options:
        os.execvpe(command[0], command, job_env)
    try:
        if "container-name" in options:
            named_container(folder, options, job_env, command)
        temporary_container(folder, options, job_env, command)
    except (Failure, OSError, subprocess.CalledProcessError) as error:
        print(f"slurmstepd: error: pyxis: {error}", file=sys.stderr)
        sys.exit("slurmstepd: error: pyxis: couldn't start container")


def named_container(folder, options, job_env, command):
    name, _, flag = options["container-name"].partition(":")
    if settings(folder / "pyxis.conf").get("container_scope") == "job":
        name = f"{job_env['SLURM_JOB_ID']}_{name}"
    root = data_path(folder) / f"pyxis_{name}"
    if root.exists() and flag == "create":
        raise Failure('error: "create" flag was passed to --container-name but the container already exists')
    if not root.exists():
        if "container-image" not in options:
            raise Failure(f'error: a container with name "{root.name}" does not exist')
        create(folder, options["container-image"], root)
    if flag != "no_exec" and (pid := running_in(root)):
        print("pyxis: ignoring --container-mounts when attaching to a running container", file=sys.stderr)
        os.execvp("nsenter", ["nsenter", f"--target={pid}", "--user", "--mount", "--preserve-credentials", *command])
    start(folder, root, options, job_env, command)


def running_in(root):
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # It may end at any moment.
            if (process / "root").samefile(root):
                return process.name
    return None


def temporary_container(folder, options, job_env, command):
    root = data_path(folder) / f"pyxis_{job_env['SLURM_JOB_ID']}.{job_env['SLURM_STEP_ID']}"
    create(folder, options["container-image"], root)
    if not os.fork():
        start(folder, root, options, job_env, command)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # As slurmstepd, which waits for the command.
    status = os.waitstatus_to_exitcode(os.wait()[1])
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    take_time(folder)
    remove(folder, root)
    sys.exit(status if status >= 0 else 128 - status)


def create(folder, image, root):
    append(folder / "events", f"{node()} create {image}")
    subprocess.run(["unsquashfs", "-quiet", "-no-progress", "-d", root, image], check=True)
    take_time(folder)


def remove(folder, root):
    if not root.exists():
        sys.exit(f"[ERROR] No such file or directory: {root}")
    shutil.rmtree(root)
    append(folder / "events", f"{node()} remove {root.name}")


def start(folder, root, options, job_env, command):
    """Enter the container, and become the command."""
    take_time(folder)
    host = {name: value for name, value in job_env.items() if not NOT_FOR_ENROOT.fullmatch(name)}
    host = settings(folder / "etc/enroot.conf") | host
    users_own = host.get("ENROOT_CONFIG_PATH") or f"{host.get('XDG_CONFIG_HOME') or host['HOME'] + '/.config'}/enroot"
    configs = [folder / "etc", Path(users_own)]
    kept = [name for name in options.get("container-env", "").split(",") if name in job_env]

    unshare()
    for setting, namespace in OPTIONAL_NAMESPACES.items():
        if is_on(host.get(setting, "n")):
            call(libc.unshare(namespace), "unshare")
    mount(root, root, BIND)
    with (root / LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        environ = filled([root / "etc/environment", *parts(configs, "environ.d/*.env")], host)
        environ += "".join(f"{name}={host[name]}\n" for name in kept if host.get(name))
        mount_all(root, filled([root / "etc/fstab", *parts(configs, "mounts.d/*.fstab")], host))
        standard_hooks(folder, root, variables(environ) | host)
        environ = site_hooks(folder, root, parts(configs, "hooks.d/*.sh"), host, environ)
        if "container-entrypoint" not in options:
            (root / "etc/rc.local").write_text('exec "$@"\n')
        for entry in filter(None, options.get("container-mounts", "").split(",")):
            source, destination, *flags = entry.split(":")
            mount_all(root, f"{source} {destination} none {','.join(flags).replace('+', ',') or 'rbind'}")
    if "container-writable" not in options:
        make_read_only(root)
    mount_all(root, f"{root / LOCK} /{LOCK} none bind,ro")
    os.chdir(root)
    call(libc.pivot_root(b".", b"."), "pivot_root")
    call(libc.umount2(b".", DETACH), "umount")
    os.chdir("/")

    of_helper = helper_environment(variables(environ), is_on(host.get("ENROOT_LOGIN_SHELL", "y")))
    env = {name: value for name, value in job_env.items() if name not in ("LANG", "LANGUAGE", "LC_ALL")}
    env |= of_helper | {name: job_env[name] for name in kept}
    os.chdir(options.get("container-workdir") or of_helper["PWD"])
    os.execve(shutil.which(command[0], path=env["PATH"]) or command[0], command, env)


def helper_environment(env, is_login):
    """Run /etc/rc in a helper shell, and return what that ends up with."""
    shell = ["/bin/sh", "-l"] if is_login else ["/bin/sh"]
    helper = [*shell, "/etc/rc", "/bin/cat", "/proc/self/environ"]
    defaults = {"PATH": "/usr/local/bin:/usr/bin:/bin", "SHELL": "/bin/sh", "SHLVL": "0"}
    output = subprocess.run(helper, env=defaults | env, stdout=subprocess.PIPE, check=True).stdout
    return parsed_environment(output)


def standard_hooks(folder, root, seen):
    if is_on(seen.get("ENROOT_RESTRICT_DEV", "n")):
        call(libc.umount2(bytes(root / "dev"), DETACH), "umount")
        mount_all(root, "\n".join(["tmpfs /dev tmpfs", *(f"/dev/{n} /dev/{n} none bind" for n in RESTRICTED_DEVICES)]))
        (root / "dev/fd").symlink_to("/proc/self/fd")
    user = pwd.getpwuid(os.getuid())
    others = [line for line in (root / "etc/passwd").read_text().splitlines() if f":x:{user.pw_uid}:" not in line]
    (root / "etc/passwd").write_text("\n".join([":".join(map(str, user)), *others, ""]))
    if os.path.islink("/etc/localtime"):
        zone = Path("/etc/localtime").resolve()
        inside(root, zone.parent).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(zone, inside(root, zone))
        (root / "etc/localtime").unlink(missing_ok=True)
        (root / "etc/localtime").symlink_to(zone)
    inside(root, user.pw_dir).mkdir(parents=True, exist_ok=True)
    for vendor, off in (("NVIDIA", ("void",)), ("MELLANOX", ("void", "none"))):
        if (seen.get(f"{vendor}_VISIBLE_DEVICES") or "void") not in off:
            given = sorted(f"{name}={value}" for name, value in seen.items() if name.startswith(f"{vendor}_"))
            append(folder / "events", " ".join([node(), "hook", *given]))
            for cache in ("/etc/ld.so.cache", "/var/cache/ldconfig/aux-cache"):  # Both hooks run ldconfig.
                inside(root, cache).parent.mkdir(parents=True, exist_ok=True)
                inside(root, cache).touch()


def site_hooks(folder, root, hooks, host, environ):
    """Run the hooks, which may add to the two files that they are told of. Return the environment's."""
    environ_file, mounts_file = (data_path(folder).with_name(f".{os.getpid()}.{name}") for name in ("env", "fstab"))
    environ_file.write_text(environ)
    mounts_file.touch()
    for hook in hooks:
        told = {"ENROOT_ROOTFS": root, "ENROOT_ENVIRON": environ_file, "ENROOT_MOUNTS": mounts_file}
        subprocess.run([hook], env=host | told, stdout=subprocess.DEVNULL, check=True)
    environ = environ_file.read_text()
    mount_all(root, mounts_file.read_text())
    environ_file.unlink()
    mounts_file.unlink()
    return environ


def parts(configs, pattern):
    return [file for config in configs for file in sorted(config.glob(pattern))]


def filled(files, host):
    text = "".join(f"{file.read_text()}\n" for file in files)
    return re.sub(r"\$\{(\w+)\}", lambda found: host.get(found[1], ""), text)


def variables(text):
    lines = re.findall(r"(?m)^\s*([A-Za-z_]\w*)=(.*)$", text)
    return {name: re.sub(r"""^(["'])(.*)\1$""", r"\2", value) for name, value in lines}


def settings(file):
    if not file.exists():
        return {}
    return dict(re.findall(r"(?m)^(\w+)[ =]+(.*)$", file.read_text()))


def is_on(value):
    return not re.fullmatch(r"no?|N[oO]?|[fF](alse)?|FALSE", value)


def unshare():
    user, group = os.getuid(), os.getgid()
    call(libc.unshare(NEW_USER | NEW_MOUNTS), "unshare")
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    mount("none", "/", RECURSIVE | PRIVATE)


def mount_all(root, fstab):
    for line in re.findall(r"(?m)^[^#\s].*", fstab):
        source, destination, *rest = line.split()
        flags = ",".join(rest).split(",")
        if source != "tmpfs" and not os.path.exists(source):
            if "nofail" in flags:
                continue
            raise Failure(f"enroot-mount: failed to mount: {source} at {destination}: No such file or directory")
        point = inside(root, destination)
        if source == "tmpfs" or os.path.isdir(source):
            point.mkdir(parents=True, exist_ok=True)
        elif not point.exists():
            point.parent.mkdir(parents=True, exist_ok=True)
            point.touch()
        if source == "tmpfs":
            mount(source, point, 0, b"tmpfs")
        else:
            mount(source, point, BIND | RECURSIVE)
        if "ro" in flags:
            make_read_only(point)


def inside(root, path):
    """Return where the host has a container's path, whose links lead inside the container."""
    real = Path("/")
    for part in Path(path).parts[1:]:
        here = root / real.relative_to("/") / part
        if here.is_symlink():
            real = "/" / inside(root, os.path.normpath(real / here.readlink())).relative_to(root)
        else:
            real /= part
    return root / real.relative_to("/")


def make_read_only(point):
    locked = os.statvfs(point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    mount("none", point, REMOUNT | BIND | READ_ONLY | locked)


def mount(source, point, flags, kind=None):
    call(libc.mount(os.fsencode(source), os.fsencode(point), kind, ctypes.c_ulong(flags), None), f"mount at {point}")


def call(status, what):
    if status:
        raise Failure(f"{what}: {os.strerror(ctypes.get_errno())}")


def node():
    return os.environ["SLURMD_NODENAME"]


def data_path(folder):
    path = folder / "data" / node()
    path.mkdir(parents=True, exist_ok=True)
    return path


def take_time(folder):
    time.sleep(float(settings(folder / "pyxis.conf").get("seconds", 0)))


def append(file, line):
    with file.open("a") as opened:
        print(line, file=opened)


if __name__ == "__main__":
    {"srun": srun, "enroot": enroot, "task": task}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
