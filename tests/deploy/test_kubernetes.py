"""The shipped manifests, under the real control plane of control_plane.py and a stand-in for the kubelet."""

import contextlib
import functools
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
from trainer_stand_in import as_the_operators_would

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
    mpijob = plane.by_kind(plane.render(kustomization))["MPIJob"]
    return {
        role: {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role.lower()}} | replicas["template"]
        for role, replicas in mpijob["spec"]["mpiReplicaSpecs"].items()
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


def submit(kubelet, form, job, *patches, more="", operator=str):
    """As a user would: a volume, a token, and an overlay with a name, a job file and sizes."""
    namespace, overlay = kubelet.namespace, kubelet.network.folder / "overlay"
    overlay.mkdir()
    (overlay / "job.toml").write_text(job.file.read_text().replace("ratings.csv", "/runs/ratings.csv") + more)
    kustomization = {"resources": [os.path.relpath(MANIFESTS / form, overlay)], "nameSuffix": "-mine"}
    kustomization["configMapGenerator"] = [{"name": "lockstep-job", "behavior": "replace", "files": ["job.toml"]}]
    (overlay / "kustomization.yaml").write_text(json.dumps(kustomization | {"patches": patches}))
    kubelet.store(job.file.with_name("ratings.csv"))
    namespace.request("POST", "secrets", {"metadata": {"name": "lockstep-token"}, "stringData": {"token": "sesame\n"}})
    manifests = operator(namespace.plane.render(overlay))
    assert namespace.apply((MANIFESTS / "volume.yaml").read_text() + "---\n" + manifests) == ""
    return jobs.Run(kubelet.volume / NAME)


def final_condition(kubelet, name=NAME):
    def reached():
        conditions = kubelet.namespace.get(f"jobs/{name}")["status"].get("conditions", [])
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


@needs.zoo
@pytest.mark.parametrize("form", ["indexed-cpu", "elastic-cpu"])
def test_a_job_ends_only_when_all_its_pods_have(kubelet, job, form):
    script = "touch /runs/$JOB_COMPLETION_INDEX; until [ $JOB_COMPLETION_INDEX = 1 -o -e /runs/go ]; do sleep 0.1; done"
    arguments = dict(
        op="replace", path="/spec/template/spec/containers/0/args", value=["pod-workers", "sh", "-c", script]
    )
    submit(kubelet, form, job, pods_of(2), {"target": {"kind": "Job"}, "patch": json.dumps([arguments])})
    for index in "01":
        kubelet.start(f"{NAME}-{index}")
        kubelet.wait_until((kubelet.volume / index).exists)
    settled = time.monotonic() + 2.5  # The controller takes a second to act on a pod's end.
    kubelet.wait_until(lambda: time.monotonic() > settled)
    assert "conditions" not in kubelet.namespace.get(f"jobs/{NAME}")["status"]
    (kubelet.volume / "go").touch()
    assert final_condition(kubelet)[0] == "Complete", kubelet.logs()


@needs.zoo
def test_a_train_job_is_one_job(kubelet, job):
    size = [dict(op="replace", path="/spec/trainer/numNodes", value=2)]
    patch = {"target": {"kind": "TrainJob"}, "patch": json.dumps(size)}
    operator = functools.partial(as_the_operators_would, kubelet.namespace.plane)
    run = submit(kubelet, "trainjob-cpu", job, patch, operator=operator)
    pods = [kubelet.start(f"{NAME}-node-0-{index}") for index in range(2)]
    assert final_condition(kubelet, f"{NAME}-node-0")[0] == "Complete", kubelet.logs()
    assert (run.hash, run.summary["workers"]) == (job.hash, 2)
    assert "gpu" not in json.dumps(pods[0].container) and pods[0].container["image"] == "lockstep:cpu"


@needs.zoo
def test_a_volume_that_belongs_to_root_is_named_and_can_be_given_to_the_workers(plane, network, job):
    kubelet = Kubelet(Namespace(plane, level="baseline"), network)
    kubelet.volume.chmod(0o755)
    submit(kubelet, "indexed-cpu", job, pods_of(1, WORLD_SIZE=1))
    pod = kubelet.start(f"{NAME}-0")
    assert pod.process.wait(jobs.TIMEOUT) == 2
    assert "as user 1000, since '/runs' has owner 0, group 0 and mode 755" in pod.process.output

    assert kubelet.namespace.apply((MANIFESTS / "volume-owner.yaml").read_text()) == ""
    assert kubelet.start("lockstep-volume-owner").process.wait(jobs.TIMEOUT) == 0, kubelet.logs()
    assert kubelet.volume.stat().st_uid == pod.spec["securityContext"]["runAsUser"]


def last_step_had(run, workers):
    return re.findall(r'"workers": ?(\d+)', (run.out / "metrics.jsonl").read_text())[-1:] == [str(workers)]


@needs.zoo
@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, 1), (signal.SIGTERM, 75)], ids=["crash", "eviction"])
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
