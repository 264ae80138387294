"""Running Ray where it can reach nothing: in a network namespace that has only loopback. It takes root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_CLUSTER = """
import json, sys
from ray.cluster_utils import Cluster

cluster = Cluster()
for resources in json.loads(sys.argv[1]):
    cluster.add_node(**resources, include_dashboard=False)
print(cluster.address, flush=True)
input()
"""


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
        # Ray gives its workers a low priority, at which they hardly run while other tests keep the cores busy.
        inherited["RAY_worker_niceness"] = "0"

        def start(*command, env=None, **options):
            entered = ["nsenter", f"--target={holder.pid}", "--net", *map(str, command)]
            return _running(entered, env=inherited | {"RAY_TMPDIR": scratch} | (env or {}), **options)

        yield start


@contextmanager
def cluster_of(start, nodes, env=None):
    """A cluster with each node's resources. Yield its process and the environment that joins it."""
    joining = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a-test-token"}
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks cloud metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        env = (env or {}) | joining | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        command = sys.executable, "-c", _CLUSTER, json.dumps(nodes)
        with start(*command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as cluster:
            yield cluster, joining | {"RAY_ADDRESS": cluster.stdout.readline().strip()}


def two_nodes(start):
    return cluster_of(start, [{"num_cpus": 1}] * 2)


def processes_named(name, parent):
    found = []
    for child in psutil.Process(parent.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if name in "".join(child.cmdline()[:1]):
                found.append(child)
    return found
