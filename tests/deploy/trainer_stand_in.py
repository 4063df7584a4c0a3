"""Stands in for the operators of Kubeflow Trainer v2 and JobSet, as far as their sources say what they make."""

import json


def as_the_operators_would(plane, manifests):
    """Returns the manifests with an Indexed Job and its headless Service in place of a TrainJob and its runtime."""
    given = plane.by_kind(manifests)
    train_job, runtime = given.pop("TrainJob"), given.pop("TrainingRuntime")
    assert train_job["spec"]["runtimeRef"]["name"] == runtime["metadata"]["name"]
    assert "Job" not in given
    name, nodes = train_job["metadata"]["name"], train_job["spec"]["trainer"]["numNodes"]
    [replicated] = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    job_name, labels = f"{name}-{replicated['name']}-0", {"jobset.sigs.k8s.io/jobset-name": name}

    spec = replicated["template"]["spec"] | {"completions": nodes, "parallelism": nodes}
    spec["template"]["metadata"] = {"labels": labels}
    spec["template"]["spec"]["subdomain"] = name
    [container] = [each for each in spec["template"]["spec"]["containers"] if each["name"] == "node"]
    values = dict(NNODES=nodes, NPROC_PER_NODE="auto", MASTER_ADDR=f"{name}-node-0-0.{name}", MASTER_PORT=29500)
    container["env"] += [{"name": f"PET_{key}", "value": str(value)} for key, value in values.items()]
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    container["env"].append({"name": "PET_NODE_RANK", "valueFrom": index})

    given["Job"] = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": job_name}, "spec": spec}
    headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    given["Service"] = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": headless}
    return "\n---\n".join(map(json.dumps, given.values()))
