"""The chart is rendered, and its pods' mounts are laid out in a folder as the kubelet would lay them out."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from axlr import __version__
from axlr.auth.issuing import init_authority
from axlr.config.changes import RELOADABLE
from tests.support.deployment import AXLR_SERVE
from tests.support.examples import example

pytestmark = pytest.mark.slow

CHART = Path(__file__).parents[2] / "deploy/helm/axlr-serve"
ONE_NODE = {
    "secrets": {"keys": "keys"},
    "grpc": {"enabled": True},
    "engines": {"kmp": {"endpoint": "kmp:50051", "serverName": "kmp", "secret": "kmp", "command": "/bin/true"}},
    "config": {"model_api_key_file": "/run/axlr/keys/openrouter", "limits": {"streams": 2000000}},
}
SEVERAL_NODES = {
    "secrets": {"keys": "keys", "database": "database"},
    "workers": {"indexer": {"profile": "indexing", "replicas": 0}},
    "config": {
        "providers": [{"id": "a", "type": "anthropic-messages", "key": "{path:/run/axlr/keys/openrouter}"}],
        "workers": {"indexing": {"search": 2}},
    },
}


@pytest.fixture
def helm(tmp_path):
    if not shutil.which("helm"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("helm is not on PATH")

    def helm(values, *command, chart=CHART):
        (tmp_path / "values.json").write_text(json.dumps(values))
        return subprocess.run(["helm", *command, chart, "-f", tmp_path / "values.json"], capture_output=True, text=True)

    return helm


@pytest.fixture
def render(helm):
    def render(values):
        for command in (["lint", "--strict"], ["template", "test"]):
            result = helm(values, *command)
            assert result.returncode == 0, result.stdout + result.stderr
        objects = filter(None, YAML(typ="safe").load_all(result.stdout))
        return {(item["kind"], item["metadata"]["name"]): item for item in objects}

    return render


def project(folder, files):
    """Each file is a link through `..data` into a dated folder, and only its group and owner may read it."""
    (folder / "..2024_01_01").mkdir()
    (folder / "..data").symlink_to("..2024_01_01")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / "..data" / name).chmod(0o440)
        (folder / name).symlink_to(f"..data/{name}")


def check_pod(objects, name, root):
    init_authority(root / "made")
    made = {file.name: file.read_text() for file in (root / "made").iterdir()}
    tls = {"tls.crt": made["server.crt"], "tls.key": made["server.key"], "ca.crt": made["ca.crt"]}
    secrets = {
        "axlr-server-tls": tls,
        "axlr-client-ca": {"ca.crt": made["ca.crt"]},
        "axlr-principals": {"principals.json": made["principals.json"]},
        "kmp": tls,
        "keys": {"openrouter": "sk-test-key\n"},
        "axlr-keys": {"anthropic": "sk-test-key\n"},
        "database": {"url": "postgresql://axlr:password@database.test/axlr"},
    }
    pod = objects["Deployment", name]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    volumes = {volume["name"]: volume for volume in pod["volumes"]}

    def rooted(text):
        for prefix in ("/run/axlr", "/var/lib/axlr", "/workspace"):
            text = text.replace(prefix, f"{root}{prefix}")
        return text

    for mount in container["volumeMounts"]:
        folder, volume = Path(f"{root}{mount['mountPath']}"), volumes[mount["name"]]
        folder.mkdir(parents=True)
        if "secret" in volume:
            project(folder, secrets[volume["secret"]["secretName"]])
        elif "configMap" in volume:
            data = objects["ConfigMap", volume["configMap"]["name"]]["data"]
            project(folder, {file: rooted(text) for file, text in data.items()})
        elif "persistentVolumeClaim" in volume:
            assert ("PersistentVolumeClaim", volume["persistentVolumeClaim"]["claimName"]) in objects
    result = subprocess.run([AXLR_SERVE, *map(rooted, container["args"]), "--check"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return container["args"][2:]


def replicas(objects):
    return {name: item["spec"]["replicas"] for (kind, name), item in objects.items() if kind == "Deployment"}


def test_on_sqlite_there_is_one_pod_and_its_configuration_is_valid(render, tmp_path):
    objects = render(ONE_NODE)
    assert replicas(objects) == {"test-axlr-web": 1}
    assert objects["Deployment", "test-axlr-web"]["spec"]["strategy"] == {"type": "Recreate"}
    assert [port["port"] for port in objects["Service", "test-axlr"]["spec"]["ports"]] == [8443, 9443]
    assert check_pod(objects, "test-axlr-web", tmp_path / "pod") == ["--profile=all"]


def test_on_postgresql_there_are_web_and_worker_pods_and_their_configuration_is_valid(render, tmp_path):
    objects = render(SEVERAL_NODES)
    assert replicas(objects) == {"test-axlr-web": 2, "test-axlr-worker": 2, "test-axlr-indexer": 0}
    assert check_pod(objects, "test-axlr-web", tmp_path / "web") == ["--profile=web"]
    assert check_pod(objects, "test-axlr-indexer", tmp_path / "indexer") == ["--profile=indexing", "--no-http"]


def test_the_values_in_the_docs_give_a_valid_pod_and_an_ingress(render, tmp_path):
    first, more = (YAML(typ="safe").load(example("deploy.md", "yaml", words)) for words in ("image:", "ingress:"))
    objects = render(first | more | {"config": first["config"] | more["config"]})
    assert {"Ingress", "NetworkPolicy"} <= {kind for kind, _ in objects}
    assert check_pod(objects, "test-axlr-web", tmp_path / "pod") == ["--profile=all"]


@pytest.mark.parametrize(("runs", "seconds"), [({}, 140), ({"drain_seconds": 600.5}, 621)])
def test_a_pod_is_given_as_long_to_stop_as_its_calls(render, runs, seconds):
    objects = render(SEVERAL_NODES | {"config": SEVERAL_NODES.get("config", {}) | {"runs": runs}})
    for name in replicas(objects):
        pod = objects["Deployment", name]["spec"]["template"]["spec"]
        assert pod["terminationGracePeriodSeconds"] == seconds
        assert pod["containers"][0]["lifecycle"]["preStop"] == {"exec": {"command": ["sleep", "5"]}}


def test_a_key_that_the_chart_sets_cannot_be_overridden_by_mistake(helm):
    assert "config.state_dir is set by the chart" in helm({"config": {"state_dir": "/a"}}, "template").stderr


def pods(objects):
    return [item["spec"]["template"] for (kind, _), item in objects.items() if kind == "Deployment"]


def test_pods_are_replaced_only_for_a_key_that_needs_a_restart(render):
    reloadable = {}
    for key in set(RELOADABLE) - {"kmp", "made"}:
        section, _, name = key.rpartition(".")
        (reloadable.setdefault(section, {}) if section else reloadable)[name] = "changed"
    before = pods(render({}))
    assert "--watch" in before[0]["spec"]["containers"][0]["args"]
    assert pods(render({"config": reloadable})) == before
    for config in ({"log_level": "debug"}, {"tools": {"sandbox": "off"}}, {"runs": {"max_concurrent": 1}}):
        assert pods(render({"config": config})) != before


ISSUERS = {
    "auth": {
        "issuers": [
            {
                "id": "sso",
                "issuer": "https://login.example.com",
                "audience": "axlr",
                "default_roles": ["session_client"],
            }
        ]
    }
}
INGRESS = {"enabled": True, "host": "axlr.example.com", "tlsSecret": "public"}


def test_an_ingress_leads_to_a_plain_port_that_only_its_controller_reaches(render, tmp_path):
    controller = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}]
    policy = {"enabled": True, "ingressController": controller, "egress": [{"ports": [{"port": 443}]}]}
    objects = render({"config": ISSUERS, "ingress": INGRESS, "networkPolicy": policy})
    config = json.loads(objects["ConfigMap", "test-axlr"]["data"]["config.json"])
    assert (config["token_listen"], config["auth"]) == ("0.0.0.0:8444", ISSUERS["auth"] | {"behind_proxy": True})
    [path] = objects["Ingress", "test-axlr"]["spec"]["rules"][0]["http"]["paths"]
    assert objects["Service", path["backend"]["service"]["name"]]["spec"]["ports"][0]["targetPort"] == "tokens"
    assert [port["port"] for port in objects["Service", "test-axlr"]["spec"]["ports"]] == [8443]
    spec = objects["NetworkPolicy", "test-axlr"]["spec"]
    assert spec["ingress"] == [
        {"from": [], "ports": [{"port": "https"}]},
        {"from": controller, "ports": [{"port": "tokens"}]},
    ]
    assert (spec["policyTypes"], spec["egress"][1:]) == (["Ingress", "Egress"], policy["egress"])
    check_pod(objects, "test-axlr-web", tmp_path / "pod")


def test_an_ingress_needs_an_issuer_and_under_a_policy_its_controller(helm):
    assert "needs config.auth.issuers" in helm({"ingress": INGRESS}, "template").stderr
    values = {"config": ISSUERS, "ingress": INGRESS, "networkPolicy": {"enabled": True}}
    assert "ingressController is required" in helm(values, "template").stderr


@pytest.mark.parametrize("values", [ONE_NODE, SEVERAL_NODES])
def test_an_upgrade_that_reuses_the_first_charts_values_renders_the_same(helm, tmp_path, values):
    """With `--reuse-values`, Helm takes the old chart's defaults in place of the new one's."""
    reused = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(Path(__file__).parents[1] / "store/released/values.yaml", reused)
    rendered = helm(values, "template", "test", chart=reused)
    assert (rendered.stderr, rendered.stdout) == ("", helm(values, "template", "test").stdout)


def test_the_chart_names_this_version():
    assert YAML(typ="safe").load(CHART / "Chart.yaml")["appVersion"] == __version__
