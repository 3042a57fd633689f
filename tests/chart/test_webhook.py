"""The chart's webhook on the oldest Kubernetes: whatever fails, every new pod gets a node."""

import base64
import json
import time
from datetime import UTC, datetime

import httpx
import pytest

from kindred.api.webhook import probe
from kindred.api.webhook.certificate import LIFETIME, issue
from kindred.sandbox import objects
from kindred.sandbox.processes import wait_for
from tests.chart.support import LINUX, check_exceptions, open_site

CONFIGURATION = "MutatingWebhookConfiguration", "kindred"


@pytest.fixture
def site(tmp_path):
    with open_site(tmp_path, kubernetes_version="1.31") as found:
        found.api.create_all(
            [
                objects.namespace("shop", labels={"kindred/schedule": "enabled"}),
                *(objects.node(name, labels=LINUX) for name in ("n1", "n2")),
                *map(cert_manager_kind, ("Issuer", "Certificate")),
            ]
        )
        yield found


def cert_manager_kind(kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.cert-manager.io"},
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def play_cert_manager(site, issued_at):
    """Does what the chart's objects ask of it, and waits for both replicas to take that up."""
    api, configuration = site.api, site.api.get(*CONFIGURATION)
    source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    spec = api.get("Certificate", source)["spec"]
    api.get("Issuer", f"kindred/{spec['issuerRef']['name']}")
    pair = issue(*spec["dnsNames"], issued_at)
    key, mark, rest = pair.pem.decode().partition("-----BEGIN CERTIFICATE")
    files = {"tls.key": key, "tls.crt": mark + rest}
    data = {name: base64.b64encode(text.encode()).decode() for name, text in files.items()}
    metadata = {"namespace": "kindred", "name": spec["secretName"]}
    api.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})
    expiry = json.dumps(pair.certificate.not_valid_after_utc.isoformat())
    for container in site.local.containers("kindred"):
        wait_for(lambda c=container: expiry in c.process.log(), "the new certificate")
    configuration["webhooks"][0]["clientConfig"]["caBundle"] = data["tls.crt"]
    api.patch(*CONFIGURATION, {"webhooks": configuration["webhooks"]})


def schedulers(site, name, count=2):
    """Of new pods, once they all run."""
    site.api.create(objects.deployment(f"shop/{name}", replicas=count, scheduler=""))
    return {pod["spec"]["schedulerName"] for pod in site.running(name, count)}


@pytest.mark.timeout(600)
def test_it_claims_pods_only_while_they_will_be_scheduled(site):
    site.run(
        "helm install kindred charts/kindred -n kindred --create-namespace --wait"
        " --set image.repository=kindred,webhook.enabled=true,webhook.certManager=true"
    )
    kindreds, own_schedulers = (
        [container.process for container in site.local.containers(name)]
        for name in ("kindred", "kube-scheduler")
    )

    def each(processes, action):
        for process in processes:
            getattr(process, action)()

    def await_claims():
        wait_for(lambda: site.scheduler_of("shop/a") == "kindred", "the webhook to claim pods")

    def await_refusals():
        """One refusal speaks for one replica, and the other may still hold its last answer."""
        time.sleep(2 * probe._FRESH_SECONDS)
        wait_for(lambda: site.scheduler_of("shop/a") != "kindred", "a refusal", timeout=5)

    def await_failing(value):
        url = f"http://127.0.0.1:{site.local.containers('kindred')[0].port('status')}/metrics"
        line = f"kindred_webhook_certificate_failing {value}"
        wait_for(lambda: line in httpx.get(url, trust_env=False, timeout=30).text, line)

    await_failing(1.0)
    assert schedulers(site, "no-certificate") == {"default-scheduler"}
    play_cert_manager(site, datetime.now(UTC) - 2 * LIFETIME)
    assert schedulers(site, "expired") == {"default-scheduler"}
    assert "certificate has expired" in site.cluster.api_server.log()
    assert "it has expired" in kindreds[0].log()

    play_cert_manager(site, datetime.now(UTC))
    await_failing(0.0)
    check_exceptions(site)
    assert schedulers(site, "healthy") == {"kindred"}

    each(kindreds, "pause")
    assert schedulers(site, "frozen", 1) == {"default-scheduler"}
    assert "mutate?timeout=2s" in site.cluster.api_server.log()
    each(kindreds, "resume")
    await_claims()

    # From here on the Lease still names a holder, for some seconds.
    each(own_schedulers, "pause")
    await_refusals()
    assert schedulers(site, "frozen-schedulers", 1) == {"default-scheduler"}
    each(own_schedulers, "resume")
    await_claims()
    each(own_schedulers, "kill")
    await_refusals()
    assert schedulers(site, "no-schedulers") == {"default-scheduler"}

    each(kindreds, "kill")
    assert schedulers(site, "killed") == {"default-scheduler"}
    site.run("kubectl -n kindred scale deployment kindred --replicas 0")
    wait_for(lambda: not site.api.list("Pod", "kindred"), "both pods to be gone")
    assert schedulers(site, "gone") == {"default-scheduler"}
    assert site.denied() == []
