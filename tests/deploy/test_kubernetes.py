"""The shipped manifests, under the real control plane of control_plane.py and a stand-in for the kubelet."""

import contextlib
import json
import os
import re
import signal
import time

import jobs
import needs
import pytest
from control_plane import ControlPlane, Namespace
from kubelet_stand_in import Kubelet

MANIFESTS = jobs.ROOT / "deploy/kubernetes"
NAME = "lockstep-mine"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield ControlPlane(tmp_path_factory.mktemp("plane"), stack)


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


@pytest.fixture
def kubelet(namespace, network):
    return Kubelet(namespace, network)


@pytest.mark.parametrize("form", ["indexed", "indexed-cpu", "elastic", "elastic-cpu", "example"])
def test_the_server_accepts_each_form(plane, namespace, form):
    manifests = plane.render(MANIFESTS / form)
    assert namespace.apply(manifests, "--dry-run=server") == ""
    assert ("nvidia.com/gpu" in manifests) == (":cuda" in manifests) == (not form.endswith("-cpu"))


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [("subdomain:", "subDomain:", "unknown field"), ("runAsNonRoot: true", "runAsNonRoot: false", "restricted")],
)
def test_the_server_refuses_a_wrong_manifest(plane, namespace, right, wrong, complaint):
    manifests = plane.render(MANIFESTS / "indexed").replace(right, wrong)
    assert complaint in namespace.apply(manifests, "--dry-run=server")


def mpijob_pods(plane, kustomization):
    """The operator is not here, and so neither is the MPIJob's schema."""
    [manifest] = [part for part in plane.render(kustomization).split("\n---\n") if "\nkind: MPIJob" in part]
    as_json = plane.kubectl("annotate", "--local", "-f", "-", "-o", "json", "read=yes", given=manifest).stdout
    return {
        role: {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role.lower()}} | replicas["template"]
        for role, replicas in json.loads(as_json)["spec"]["mpiReplicaSpecs"].items()
    }


@pytest.mark.parametrize("form", ["mpijob", "mpijob-cpu"])
def test_the_server_accepts_an_mpijobs_pods(plane, namespace, form):
    pods = mpijob_pods(plane, MANIFESTS / form)
    assert pods.keys() == {"Launcher", "Worker"}
    for pod in pods.values():
        assert namespace.apply(json.dumps(pod), "--dry-run=server") == ""


def patch(kind, name, container, variables, **spec):
    entries = [{"name": key, "value": str(value)} for key, value in variables.items()]
    spec["template"] = {"spec": {"containers": [{"name": container, "env": entries}]}}
    version = {"Job": "batch/v1", "Deployment": "apps/v1"}[kind]
    return {"patch": json.dumps({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})}


def pods_of(count, **variables):
    return patch("Job", "lockstep", "worker", variables, completions=count, parallelism=count)


def submit(kubelet, form, job, *patches, more=""):
    """As a user would: a volume, a token, and an overlay with a name, a job file and sizes."""
    namespace, overlay = kubelet.namespace, kubelet.network.folder / "overlay"
    overlay.mkdir()
    (overlay / "job.toml").write_text(job.file.read_text().replace("ratings.csv", "/runs/ratings.csv") + more)
    kustomization = {"resources": [os.path.relpath(MANIFESTS / form, overlay)], "nameSuffix": "-mine"}
    kustomization["configMapGenerator"] = [{"name": "lockstep-job", "behavior": "replace", "files": ["job.toml"]}]
    (overlay / "kustomization.yaml").write_text(json.dumps(kustomization | {"patches": patches}))
    kubelet.store(job.file.with_name("ratings.csv"))
    namespace.request("POST", "secrets", {"metadata": {"name": "lockstep-token"}, "stringData": {"token": "sesame\n"}})
    assert namespace.apply((MANIFESTS / "volume.yaml").read_text() + "---\n" + namespace.plane.render(overlay)) == ""
    return jobs.Run(kubelet.volume / NAME)


def final_condition(kubelet):
    def reached():
        conditions = kubelet.namespace.get(f"jobs/{NAME}")["status"].get("conditions", [])
        return next(((c["type"], c["reason"]) for c in conditions if c["type"] in ("Complete", "Failed")), None)

    return kubelet.wait_until(reached)


@needs.zoo
def test_an_indexed_job_outlives_a_replaced_pod(kubelet, job):
    run = submit(kubelet, "indexed-cpu", job, pods_of(2, LOCAL_WORLD_SIZE=2, WORLD_SIZE=4))
    early = kubelet.start(f"{NAME}-1")
    kubelet.wait_until(lambda: f"coordinator at {NAME}-0.lockstep-workers-mine:7000" in early.process.output)
    assert (early.passes("readiness"), early.passes("liveness")) == (False, True)
    late = kubelet.start(f"{NAME}-0")

    run.wait_for_step(1)
    os.kill(early.process.workers[0], signal.SIGSTOP)
    assert (early.passes("readiness"), early.passes("liveness")) == (True, True)
    kubelet.wait_until(
        lambda: not early.execute("touch", "-d", "-13 min", "/tmp/progress") and not early.passes("liveness")
    )
    early.process.kill()
    kubelet.wait_until(lambda: late.status is not None)
    assert late.status == 75, kubelet.logs()
    assert run.checkpoints

    kubelet.start(f"{NAME}-0")
    kubelet.start(f"{NAME}-1")
    assert final_condition(kubelet)[0] == "Complete", kubelet.logs()
    assert (run.hash, run.summary["workers"], run.summary["transport"]) == (job.hash, 4, "shm+tcp")
    assert kubelet.namespace.get(f"jobs/{NAME}")["status"]["failed"] == 1  # Status 75 was not held against it.


@needs.zoo
def test_a_wrong_job_file_is_not_retried(kubelet, job):
    submit(kubelet, "indexed-cpu", job, pods_of(2, WORLD_SIZE=2), more="bacth = 3\n")
    pod = kubelet.start(f"{NAME}-1")
    assert final_condition(kubelet) == ("Failed", "PodFailurePolicy")
    assert "bacth" in pod.process.output


def last_step_had(run, workers):
    return re.findall(r'"workers": ?(\d+)', (run.out / "metrics.jsonl").read_text())[-1:] == [str(workers)]


@needs.zoo
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 137), (signal.SIGTERM, 75)], ids=["crash", "eviction"])
def test_an_elastic_job_trains_on_and_takes_a_replacement_in(kubelet, job, number, status):
    sizes = patch("Deployment", "lockstep-coordinator", "coordinator", {"WORKERS": 3, "MIN_WORKERS": 2})
    run = submit(kubelet, "elastic-cpu", job, pods_of(3), sizes)
    lost, held = kubelet.start(f"{NAME}-2"), kubelet.start(f"{NAME}-0")
    coordinator = kubelet.start("lockstep-coordinator-mine")
    kubelet.wait_until(lambda: coordinator.passes("readiness") and coordinator.passes("liveness"))
    other = kubelet.start(f"{NAME}-1")

    run.wait_for_step(1)
    os.kill(lost.process.workers[0], number)
    jobs.wait_until(lambda: last_step_had(run, 2))
    [worker] = held.process.workers
    os.kill(worker, signal.SIGSTOP)  # Or so short a run would end before the controller replaces the pod.
    replacement = kubelet.start(f"{NAME}-2")
    kubelet.wait_until(lambda: "The job is under way" in replacement.process.output)

    def has_joined_after_a_nudge():
        os.kill(worker, signal.SIGCONT)
        time.sleep(0.005)
        os.kill(worker, signal.SIGSTOP)
        return last_step_had(run, 3)

    kubelet.wait_until(has_joined_after_a_nudge)
    os.kill(worker, signal.SIGCONT)
    assert final_condition(kubelet)[0] == "Complete", kubelet.logs()
    assert [pod.process.wait(jobs.TIMEOUT) for pod in (held, other, replacement)] == [0, 0, 0], kubelet.logs()
    assert (lost.status, run.hash) == (status, job.hash)
