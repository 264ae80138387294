"""Running Ray where it can reach nothing: in a network namespace that has only loopback. It takes root."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.service.scoring.helpers import wait_for

# The namespace is empty, so any port is free.
RAY_ADDRESS = "127.0.0.1:6379"


def can_seal():
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    return tools and subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode == 0


@contextmanager
def _running(command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


@contextmanager
def sealed_network():
    """Yield `start(*command, env={...}, **popen_options)`, a context in which the command runs in the namespace."""
    hold = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    # Ray's sockets need a short path, which pytest's folders are not.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        _running(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder,
    ):
        assert holder.stdout.readline() == "up\n"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}

        def start(*command, env=None, **options):
            entered = ["nsenter", f"--target={holder.pid}", "--net", *map(str, command)]
            return _running(entered, env=inherited | {"RAY_TMPDIR": scratch} | (env or {}), **options)

        yield start


@contextmanager
def two_nodes(start):
    """A cluster of two nodes with one CPU each. Yield their processes and the environment that joins it."""
    joining = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-test-token"}
    common = [Path(sys.executable).with_name("ray"), "start", "--block", "--num-cpus=1", "--disable-usage-stats"]
    common += ["--node-ip-address=127.0.0.1", f"--object-store-memory={200 * 2**20}"]
    roles = [["--head", "--include-dashboard=false"], [f"--address={RAY_ADDRESS}"]]
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        # Without this file Ray asks cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        env = joining | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "PYTHONUNBUFFERED": "1"}
        nodes = []
        for role in roles:
            log = Path(home, f"{len(nodes)}.log")
            nodes.append(stack.enter_context(start(*common, *role, env=env, stdout=stack.enter_context(log.open("w")))))
            wait_for(lambda: "Ray runtime started" in log.read_text(), nodes[-1])  # noqa: B023
        yield nodes, joining | {"RAY_ADDRESS": RAY_ADDRESS}


def processes_named(name, *parents):
    found = []
    for parent in parents:
        for child in psutil.Process(parent.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if name in "".join(child.cmdline()[:1]):
                    found.append(child)
    return found
