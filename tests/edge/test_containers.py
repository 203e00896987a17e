"""These build the image from $KERNLOOP_BASE_IMAGE, or else from python:3.11-slim."""

import json
import os
import secrets
import shutil
import subprocess
from contextlib import contextmanager

import kubernetes_validate
import pytest
import yaml

from kernloop_client.sharding import shard
from tests.edge.tools import ROOT, need

MANIFESTS = list(yaml.safe_load_all((ROOT / "service/kubernetes.yaml").read_text()))


@contextmanager
def project(file):
    """Gives `docker compose` for a project of its own, and removes all that it made."""
    for probe in (["docker", "info"], ["docker", "compose", "version"]):
        works = shutil.which("docker") and not subprocess.run(probe, capture_output=True).returncode
        need(works, "a Docker engine with Compose")
    command = ["docker", "compose", "-f", ROOT / file, "-p", f"test-{secrets.token_hex(4)}"]
    environment = os.environ | {"KERNLOOP_HTTP_PORT": "0", "KERNLOOP_STEP_PORT": "0"}

    def compose(*arguments):
        done = subprocess.run(
            [*command, *arguments], env=environment, capture_output=True, text=True, timeout=1200
        )
        assert done.returncode == 0, (done.stdout + done.stderr)[-5000:]
        return done.stdout

    try:
        yield compose
    finally:
        compose("down", "--volumes")


def laws(compose, service):
    def kernloop(*arguments):
        token = ["--token-file", "/keys/token", "--json"]
        return json.loads(compose("exec", "-T", service, "kernloop", *arguments, *token))

    names = [loop["name"] for loop in kernloop("list")]
    return {name: kernloop("show", name)["config"]["controller"]["law"] for name in names}


def test_compose_closes_its_loops_from_a_warm_image_and_keeps_them_over_a_restart():
    with project("docker-compose.yml") as compose:
        output = compose("up", "--build", "--exit-code-from", "loop-test")
        assert all(f"{loop} tracks" in output for loop in ("siso", "mimo", "ph-tank"))

        compose("up", "--wait", "daemon")
        expected = {"siso": "kpca-nn", "mimo": "kpca-nn", "ph-tank": "predictive"}
        assert laws(compose, "daemon") == expected

        def inside(*command):
            return compose("exec", "-T", "daemon", *command).strip()

        assert inside("id", "-u") != "0"
        assert compose("port", "daemon", "8000").startswith("127.0.0.1:")
        assert compose("port", "daemon", "5555").startswith("127.0.0.1:")
        assert inside("cat", "/keys/token") not in output
        # The token was made at the first start, so a newer cache file was compiled after the build.
        compiled_since = ["-name", "*.nbc", "-newer", "/keys/token"]
        assert inside("find", "/home/kernloop/cache", *compiled_since) == ""
        assert inside("find", "/home/kernloop/cache", "-name", "*.nbc") != ""


def test_two_daemons_share_the_loops_by_name():
    with project("service/compose.shards.yml") as compose:
        compose("up", "--build", "--exit-code-from", "loop-test")
        compose("up", "--wait", "daemon-0", "daemon-1")
        owners = {loop: i for i in range(2) for loop in laws(compose, f"daemon-{i}")}
    assert owners == {loop: shard(loop, 2) for loop in ("siso", "mimo")}
    assert set(owners.values()) == {0, 1}


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["kind"])
def test_the_kubernetes_manifests_fit_their_schemas(manifest):
    kubernetes_validate.validate(manifest, "1.35", strict=True)
    misspelt = manifest | {"spec": manifest["spec"] | {"replicsa": 2}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, "1.35", strict=True)
