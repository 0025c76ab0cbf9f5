"""Helm renders the chart; its workspace is laid out as the kubelet would, and given to our own commands."""

from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from mcl_actions.runtime.reloading import signature
from mcl_actions.workspace.settings import Settings
from mcl_actions.workspace.workspace import load_workspace
from tests.rig.worker import command

pytestmark = pytest.mark.slow

CHART = ["deploy/helm/mcl-actions", "--values", "deploy/helm/example-values.yaml"]
POSTGRES = ["--set", "replicas=3,store.postgres.secretName=database"]
MONITORING = [
    *("--set", "monitoring.serviceMonitor=true,monitoring.labels.release=prometheus"),
    *("--set-file", "monitoring.rules=deploy/prometheus/alerts.yaml"),
]
VARIABLES = {
    "SLACK_BOT_TOKEN": "xoxb-for-the-chart",
    "MCL_ACTIONS_STATE": "postgresql://worker@db.example/state",
}


@pytest.fixture
def render(run):
    def render(*flags):
        documents = yaml.safe_load_all(run("helm", "template", "alerts", *CHART, *flags))
        named = {(each["kind"], each["metadata"]["name"]): each for each in documents if each}
        return {kind + name.removeprefix("alerts-mcl-actions"): each for (kind, name), each in named.items()}

    return render


def pod_of(objects):
    return objects["Deployment"]["spec"]["template"]["spec"]


def project(folder, files, generation):
    """A ConfigMap's files are links through `..data`, and an edit swaps that one link."""
    (folder / generation).mkdir(parents=True)
    for name, text in files.items():
        (folder / generation / name).write_text(text)
    (folder / "..data_tmp").symlink_to(generation)
    (folder / "..data_tmp").replace(folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def mount(objects, root):
    pod = pod_of(objects)
    sources = {each["name"]: each["configMap"]["name"] for each in pod["volumes"] if "configMap" in each}
    data = {
        each["metadata"]["name"]: each["data"] for each in objects.values() if each["kind"] == "ConfigMap"
    }
    for each in pod["containers"][0]["volumeMounts"]:
        if each["name"] in sources:
            files, path = (
                data[sources[each["name"]]],
                root / Path(each["mountPath"]).relative_to("/workspace"),
            )
            if "subPath" in each:
                path.write_text(files[each["subPath"]])
            else:
                project(path, files, "..first")
    return root


@pytest.fixture
def variables(monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("flags", [[], POSTGRES + MONITORING])
def test_it_passes_helms_lint(run, flags):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", *CHART, *flags)


def test_the_rendered_workspace_passes_validate(render, tmp_path):
    done = command("validate", mount(render(*POSTGRES), tmp_path), env=VARIABLES)
    assert done.returncode == 0, done.stdout + done.stderr


def test_sqlite_has_one_worker_at_a_time_and_its_file_on_the_volume(render, tmp_path, variables):
    objects = render()
    settings = load_workspace(mount(objects, tmp_path)).settings
    pod = pod_of(objects)
    store = Path("/workspace", settings.state.removeprefix("sqlite:///"))
    (holder,) = [
        each for each in pod["containers"][0]["volumeMounts"] if Path(each["mountPath"]) == store.parent
    ]
    (volume,) = [each for each in pod["volumes"] if each["name"] == holder["name"]]
    assert (
        volume["persistentVolumeClaim"]["claimName"] == objects["PersistentVolumeClaim"]["metadata"]["name"]
    )
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}
    assert settings.listen == f"0.0.0.0:{pod['containers'][0]['ports'][0]['containerPort']}"


def test_postgres_rolls_several_workers_and_keeps_its_url_in_a_secret(render, tmp_path, variables):
    objects = render(*POSTGRES)
    assert load_workspace(mount(objects, tmp_path)).settings.state == VARIABLES["MCL_ACTIONS_STATE"]
    assert pod_of(objects)["containers"][0]["env"] == [
        {"name": "MCL_ACTIONS_STATE", "valueFrom": {"secretKeyRef": {"name": "database", "key": "url"}}}
    ]
    assert objects["Deployment"]["spec"]["strategy"] == {"type": "RollingUpdate"}
    assert "PersistentVolumeClaim" not in objects


def test_an_edit_to_a_configmap_is_noticed_and_read_once(render, tmp_path, variables):
    objects = render()
    before = signature(mount(objects, tmp_path))
    edited = objects["ConfigMap-pipelines"]["data"]["ownership.yaml"].replace("ownership", "owners")
    project(tmp_path / "pipelines", {"ownership.yaml": edited}, "..second")
    assert signature(tmp_path) != before
    assert [pipeline.name for pipeline in load_workspace(tmp_path).pipelines] == ["owners"]


def test_settings_and_secrets_restart_the_pod_but_pipelines_do_not(render):
    def template(*flags):
        return render(*flags)["Deployment"]["spec"]["template"]

    usual = ["--set", "secrets.A=one"]
    assert template(*usual, "--set", r"pipelines.files.new\.yaml=x") == template(*usual)
    assert template(*usual, "--set", "settings.datahub.write=openapi") != template(*usual)
    assert template("--set", "secrets.A=two") != template(*usual)


def test_a_failing_destination_cannot_take_the_pod_out_of_service(render):
    pod = pod_of(render())
    (container,) = pod["containers"]
    probes = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]
    assert probes == ["/healthz"] * 3
    assert pod["terminationGracePeriodSeconds"] > Settings.model_construct().delivery.shutdown_timeout
    assert container["image"].endswith(f":{version('mcl-actions')}")


def test_the_operator_gets_the_same_rules(render, pytestconfig):
    objects = render(*MONITORING)
    rules = yaml.safe_load((pytestconfig.rootpath / "deploy/prometheus/alerts.yaml").read_text())
    assert objects["PrometheusRule"]["spec"] == rules
    selector = objects["ServiceMonitor"]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= objects["Service"]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        ("replicas=2", "SQLite store takes one worker"),
        ("existingSecret=", "the console needs a token"),
        ("image.repository=", "set image.repository"),
        ("settings.state=sqlite:///x.db", "the chart sets"),
        ("filters.existingConfigMap=mine", "either filters.files or"),
    ],
)
def test_values_that_could_not_work_are_refused(run, value, advice):
    assert advice in run("helm", "template", "alerts", *CHART, "--set", value, ok=False)
