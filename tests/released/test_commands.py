"""Commands, flags, their defaults, and the variables that stand for them."""

import re

import pytest
import yaml

from kindred.cli.scheduler_config import configuration
from tests.released.support import ROOT, TOKEN, failing_prometheus, free_address, has, holds

MEASURING = """--prometheus-url --prometheus-token --prometheus-token-file --prometheus-ca-file
    --prometheus-tenant --prometheus-match --prometheus-timeout=10 --node-exporter-port
    --weigh-by=blend --requests-query --bytes-query"""
AIMS = """--goal=traffic --routing=auto --max-share --ceiling=0.7 --cloud --distances --node-prices
    --strategy=kindred"""
SETTINGS = f"""{MEASURING} {AIMS} --poll-interval=15 --config --kubeconfig --listen=127.0.0.1:8888
    --status-listen --debug-access=token --debug-token --tls-cert-file --tls-key-file
    --client-ca-file --insecure-verbs --scheduler-name=kindred --traffic --config-maps --budget=13
    --lease --redis-url --redis-password --log-level=info --log-format=json --rebalance=off
    --rebalance-interval --rebalance-min-gain --rebalance-per-hour --rebalance-at-once
    --rebalance-cooldown --rebalance-timeout=300 --rebalance-window"""
# Each flag, with its default where one is promised.
COMMANDS = {
    "demo": "--keep",
    "graph": f"{MEASURING} --kubeconfig --context --traffic -o=table",
    "plan": f"""{MEASURING} {AIMS} --kubeconfig --context --traffic -o=table --move-cost=0.01
        --nodes --node-size=4x16Gi --zones=1 --budget=10 --steps --seed=0""",
    "serve": SETTINGS,
    "doctor": SETTINGS,
    "explain": "-n --url=http://127.0.0.1:8888 -o",
    "rebalance": """--moves=10 --yes --dry-run --min-gain --timeout=300 --traffic --prometheus-url
        --goal --ceiling --max-share""",
    "release": "--all -n --kubeconfig --context",
    "scheduler-config": "--extender-url --bind --scheduler-name",
    "experiment run": "-o --save --workers --dask",
    "experiment serve": "--database --listen=127.0.0.1:8890 --token-file --workers --dask",
    "experiment show": "--server --save",
    **{
        f"experiment {name}": "--server"
        for name in ("submit", "list", "update", "clone", "start", "interrupt", "delete")
    },
}
# The others take any text, and are tested by their effect.
REFUSED = """config kubeconfig listen status-listen debug-access debug-token tls-cert-file
    tls-key-file client-ca-file insecure-verbs scheduler-name traffic config-maps budget lease
    redis-url redis-password log-level log-format strategy goal routing max-share ceiling cloud
    distances node-prices rebalance rebalance-interval rebalance-min-gain rebalance-per-hour
    rebalance-at-once rebalance-cooldown rebalance-timeout rebalance-window prometheus-url
    prometheus-token-file prometheus-ca-file prometheus-match prometheus-timeout node-exporter-port
    weigh-by poll-interval"""


@pytest.mark.parametrize("command", COMMANDS)
def test_flags_and_defaults(kindred, command):
    done = kindred(*command.split(), "--help", COLUMNS=400)
    assert done.status == 0
    described = {}
    for entry in re.split(r"(?m)^\W{1,6}?(?=--?[a-z])", re.sub(r"\x1b\[[0-9;]*m", "", done.out)):
        for flag in re.match(r"(?:--?[\w-]+[ ,/]*)*", entry)[0].replace(",", " ").split():
            described[flag] = " ".join(entry.replace("│", " ").split())
    for flag, _, default in (one.partition("=") for one in COMMANDS[command].split()):
        has(described, flag)
        if default:
            assert re.search(rf"default: \(?{re.escape(default)}(\.0)?[]),]", described[flag])


@pytest.fixture
def refusal(kindred):
    """Why `serve` does not start. With good settings, that is for want of a cluster."""
    with failing_prometheus() as (url, _):

        def refusal(*flags, **variables):
            usual = {"KINDRED_LISTEN": free_address(), "KINDRED_PROMETHEUS_URL": url}
            done = kindred("serve", *flags, **usual | variables)
            assert done.status == 2
            return done.err

        yield refusal


def test_every_setting_is_a_variable(refusal):
    usual = refusal()
    assert refusal(KINDRED_GOAL="cost") == usual
    for name in REFUSED.split():
        variable = "KINDRED_" + name.upper().replace("-", "_")
        assert refusal(**{variable: "? ?"}) != usual, f"{variable} is not read"


def test_a_flag_outranks_a_variable_which_outranks_the_file(refusal, tmp_path):
    usual, file = refusal(), tmp_path / "kindred.yaml"
    for key in ("max-share", "max_share", "maxShare"):
        file.write_text(f"{key}: 0.34")
        assert refusal("--config", file) == usual
        file.write_text(f"{key}: 7")
        assert refusal("--config", file) != usual
    assert refusal(KINDRED_CONFIG=file) != usual
    assert refusal(KINDRED_CONFIG=file, KINDRED_MAX_SHARE=1) == usual
    assert refusal("--max-share=1", KINDRED_MAX_SHARE=7) == usual


@pytest.mark.parametrize(
    "settings",
    [
        """
        status-listen: STATUS
        debug-access: kubernetes
        debug-token: 0123456789abcdef
        insecure-verbs: true
        scheduler-name: other
        traffic: traffic.csv
        config-maps: true
        budget: 0
        lease: kube-system/kindred-scheduler
        redis-url: redis://STATUS/1
        redis-password: secret
        log-level: warning
        log-format: text
        strategy: binpack
        goal: cost
        routing: local
        max-share: 0.34
        ceiling: 0.8
        cloud: aws
        distances: distances.csv
        node-prices: prices.csv
        rebalance: dry-run
        rebalance-interval: 30
        rebalance-min-gain: 0.5
        rebalance-per-hour: 5
        rebalance-at-once: 2
        rebalance-cooldown: 100
        rebalance-timeout: 100
        rebalance-window: Mon-Fri 22:00-06:00 Europe/Paris, Sun 00:00-24:00
        prometheus-token: secret
        prometheus-tenant: shop
        prometheus-match: cluster=a,region=b
        prometheus-timeout: 5
        node-exporter-port: 9100
        weigh-by: bytes
        requests-query: calls
        bytes-query: sent
        poll-interval: 30
        """,
        "{debug-access: anyone, goal: balance, routing: even, cloud: gcp, rebalance: 'on'}",
        "{log-level: error, cloud: azure, weigh-by: requests, prometheus-token-file: token}",
    ],
    ids=["most", "others", "rest"],
)
def test_settings_are_accepted_as_keys_and_as_flags(refusal, settings, tmp_path, monkeypatch):
    files = {
        "kindred.yaml": (settings := settings.replace("STATUS", free_address())),
        "traffic.csv": "source,target,weight\nweb,db,1\n",
        "distances.csv": "from,to,distance\na,b,2\n",
        "prices.csv": "node,price\n*,70\n",
        "token": TOKEN,
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    usual = refusal()
    assert refusal("--config", tmp_path / "kindred.yaml") == usual
    monkeypatch.chdir(tmp_path)
    flags = [f"--{k}" if v is True else f"--{k}={v}" for k, v in yaml.safe_load(settings).items()]
    assert refusal(*flags) == usual


@pytest.mark.parametrize("command", [["graph"], ["plan", "--steps=1000"]], ids=["graph", "plan"])
def test_variables_reach_prometheus(kindred, command):
    with failing_prometheus() as (url, seen):
        done = kindred(
            *command,
            ROOT / "examples/shop",
            KINDRED_PROMETHEUS_URL=f"{url}/prefix",
            KINDRED_PROMETHEUS_TOKEN="secret",
            KINDRED_PROMETHEUS_TENANT="shop",
            KINDRED_REQUESTS_QUERY="own_calls",
            KINDRED_BYTES_QUERY="own_bytes",
        )
    assert done.status == 0
    for text in ("/prefix/api/v1/", "Bearer secret", "x-scope-orgid: shop", "own_calls", "own_byt"):
        assert any(text in request for request in seen), text


def test_scheduler_config(kindred):
    url = "http://127.0.0.1:1234"
    plain = yaml.safe_load(kindred("scheduler-config", "--extender-url", url).out)
    assert plain == configuration(url)
    verbs = {"filterVerb": "filter", "prioritizeVerb": "prioritize", "preemptVerb": "preempt"}
    holds(plain, {"extenders": [{"urlPrefix": url, "ignorable": True, **verbs}]})
    assert not plain["extenders"][0].get("bindVerb")
    other = yaml.safe_load(kindred("scheduler-config", "--bind", "--scheduler-name=other").out)
    holds(other["extenders"], [{"bindVerb": "bind"}])
    holds(other["profiles"], [{"schedulerName": "other"}])
    lease = {"resourceNamespace": "kube-system", "resourceName": "other-scheduler"}
    holds(other["leaderElection"], lease)
