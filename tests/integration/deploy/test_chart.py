"""The chart against a real API server, in a namespace that enforces the restricted profile. No pods run there."""

import json
import os

import pytest
import yaml

from counterpoint.settings import ServerSettings
from support.servers import wait_until
from tests.integration.deploy.programs import CHART, free_port, render, run, running, status

CUSTOM_KINDS = {"ServiceMonitor": "monitoring.coreos.com/v1", "PrometheusRule": "monitoring.coreos.com/v1"}
CUSTOM_KINDS |= {"ScaledObject": "keda.sh/v1alpha1"}
EVERYTHING = {
    "objectives": {"captain": {"expert": 'Say "{{ ahoy }}":\n- no', "adversary": "yes"}},
    "presets": {"salty": {"captain": 0.5, "helpful": 0.5}},
    "settings": {
        "max-queue": 1000000,
        "cors-origin": ["https://a.test", "https://b.test"],
        "served-name": "$(HF_TOKEN)",
    },
    "revision": "12fd25f",
    "hubToken": {"existingSecret": "hub"},
    "modelCache": {"shared": True},
    "nodeSelector": {"pool": "models"},
    "ingress": {"enabled": True, "host": "counterpoint.test", "tlsSecret": "tls", "className": "nginx"},
    "networkPolicy": {"enabled": True},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "monitoring"}},
    "keda": {"enabled": True, "prometheusUrl": "http://prometheus.test"},
}


def definition(kind, api_version):
    """It takes any fields: the operators' own schemas are not at hand."""
    group, version = api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": f"{names['plural']}.{group}"}, "spec": spec}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("cluster"), free_port()
    store, peers, url = (
        f"http://127.0.0.1:{free_port()}",
        f"http://127.0.0.1:{free_port()}",
        f"https://127.0.0.1:{port}",
    )
    run("openssl", "genrsa", "-out", folder / "key.pem", 2048)
    (folder / "tokens.csv").write_text(f"{(token := os.urandom(16).hex())},admin,admin,system:masters\n")
    etcd = (
        f"etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store} --listen-peer-urls {peers}"
    )
    api_server = (
        f"kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
        f"--secure-port {port} --cert-dir certs --endpoint-reconciler-type=none --token-auth-file tokens.csv "
        "--authorization-mode RBAC --service-cluster-ip-range 10.0.0.0/24 --service-account-issuer https://local.test "
        "--service-account-key-file key.pem --service-account-signing-key-file key.pem"
    )

    def call(command, *words, **options):
        env = os.environ | {"KUBECONFIG": str(folder / "config"), "HOME": str(folder)}
        return run(*command.split(), *words, env=env, **options)

    with running(folder / "log", *etcd.split(), cwd=folder), running(folder / "log", *api_server.split(), cwd=folder):
        wait_until(lambda: status(f"{url}/readyz", verify=False) == 200, 120)
        call(f"kubectl config set-cluster local --server {url} --certificate-authority {folder}/certs/apiserver.crt")
        call(f"kubectl config set-credentials admin --token {token}")
        call("kubectl config set-context local --cluster local --user admin --namespace models")
        call("kubectl config use-context local")
        call("kubectl create namespace models")
        call(
            "kubectl label namespace models",
            *(f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")),
        )
        call("kubectl create serviceaccount default")
        call("kubectl create -f -", input=yaml.safe_dump_all(definition(*each) for each in CUSTOM_KINDS.items()))
        call("kubectl wait --for condition=established crd --all")
        yield call


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_install_and_upgrade(cluster, device):
    files, name = ["-f", CHART / "values-cpu.yaml"] * (device == "cpu"), f"{device}-counterpoint"

    def get(kind):
        return json.loads(cluster(f"kubectl get {kind} {name} -o json").stdout)

    def submit(template, **options):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
        return cluster("kubectl create --dry-run=server -f -", input=json.dumps(pod), **options)

    cluster("helm lint --strict", CHART, *files)
    assert "PodSecurity" not in cluster(f"helm install {device}", CHART, *files).stderr
    key, first = get("secret")["data"], get("deployment")["spec"]["template"]
    submit(first)
    (container,) = first["spec"]["containers"]
    assert container["resources"]["limits"].get("nvidia.com/gpu") == {"cuda": "1", "cpu": None}[device]
    assert {"name": "COUNTERPOINT_DEVICE", "value": device} in container["env"]

    objectives = {name: EVERYTHING[name] for name in ("objectives", "presets")}
    cluster(f"helm upgrade {device}", CHART, *files, "-f", "-", input=json.dumps(objectives))
    assert yaml.safe_load(get("configmap")["data"]["captain.yaml"]) == objectives["objectives"]["captain"]
    assert (get("secret")["data"], get("deployment")["spec"]["template"]) == (key, first)  # so no pod restarts

    everything = EVERYTHING | {"ingress": EVERYTHING["ingress"] | {"host": f"{device}.test"}}
    cluster(f"helm upgrade {device}", CHART, *files, "-f", "-", input=json.dumps(everything))
    for kind in (*CUSTOM_KINDS, "ingress", "networkpolicy", "pvc", "pdb"):
        assert get(kind)["spec"]
    assert 'job="counterpoint"' not in str(get("prometheusrule")["spec"])
    submit(template := get("deployment")["spec"]["template"])
    submit(yaml.safe_load(cluster(f"helm get hooks {device}").stdout))

    template["spec"]["containers"][0]["securityContext"]["allowPrivilegeEscalation"] = True
    assert 'violates PodSecurity "restricted' in submit(template, check=False).stderr


def test_settings_become_variables():
    (container,) = render(EVERYTHING)["Deployment"]["spec"]["template"]["spec"]["containers"]
    env = {each["name"].removeprefix("COUNTERPOINT_"): each.get("value") for each in container["env"]}
    assert (env["MAX_QUEUE"], env["SERVED_NAME"]) == ("1000000", "$$(HF_TOKEN)")
    assert env["CORS_ORIGIN"] == "https://a.test,https://b.test"


def test_the_schema_knows_every_flag_that_the_chart_does_not_own():
    listed = json.loads((CHART / "values.schema.json").read_text())["properties"]["settings"]["propertyNames"]["enum"]
    owned = ["model", "revision", "host", "port", "objectives", "drain-timeout", "api-key", "admin-key", "no-auth"]
    assert sorted(listed + owned) == sorted(name.replace("_", "-") for name in ServerSettings.model_fields)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"settings": {"admin-key": "x"}}, "admin-key"),
        ({"extraEnv": [{"name": "COUNTERPOINT_ADMIN_KEY", "value": "x"}]}, "extraEnv"),
        ({"objectives": {"captain": {"expert": "Ahoy."}}}, "adversary"),
        ({"replicaCount": 2}, "replicaCount"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
    ],
)
def test_wrong_values_are_refused(values, words):
    assert words in render(values, check=False)
