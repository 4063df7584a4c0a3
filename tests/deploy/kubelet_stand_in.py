"""Stands in for the kubelet, the container engine and the cluster's DNS.

It runs the pods that the real controllers create, each as a machine of machines.py with the pod's arguments,
environment, user and volumes, and reports how they end. This build's programs take the image's place.
"""

import base64
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jobs
import needs
from jobs import TIMEOUT
from machines import wait_until
from processes import descendants

PATH = "/opt/lockstep/build/bin:/opt/lockstep/deploy/docker:/usr/bin:/usr/sbin:/bin"
FETCH = "import http.client as c, sys; h = c.HTTPConnection(sys.argv[1]); h.request('GET', sys.argv[2])\n"
FETCH += "sys.exit(h.getresponse().status != 200)"


def image_files():
    """As bwrap's flags."""
    loaded = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", jobs.WORKER], text=True))
    folders = {os.path.dirname(path) for path in loaded if not path.startswith(("/usr/", "/lib"))}
    # A library may be named by way of a folder that holds none.
    flags = [word for folder in sorted(folders) for word in ("--dir", os.path.normpath(folder.split("/../")[0]))]
    system = ["/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"]
    mounts = {path: path for path in [*system, *sorted(map(os.path.normpath, folders))]}
    mounts |= {jobs.BUILD: "/opt/lockstep/build", jobs.ROOT / "deploy": "/opt/lockstep/deploy"}
    parents = sorted({parent for target in mounts.values() for parent in Path(target).parents})
    flags = [word for parent in parents for word in ("--dir", parent)] + flags
    return flags + [word for source, target in mounts.items() for word in ("--ro-bind-try", source, target)]


def expand(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables.get(match[1], match[0]), text)


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class Pod:
    def __init__(self, kubelet, described):
        self.kubelet, self.metadata, self.spec = kubelet, described["metadata"], described["spec"]
        [self.container] = self.spec["containers"]
        self.name = self.metadata["name"]
        self.hostname = self.spec.get("hostname", self.name)
        self.host = self.process = self.status = None

    def environment(self):
        variables = {"PATH": PATH}
        for entry in self.container.get("env", []):
            source = entry.get("valueFrom", {})
            if secret := source.get("secretKeyRef"):
                data = self.kubelet.namespace.get(f"secrets/{secret['name']}")["data"]
                variables[entry["name"]] = base64.b64decode(data[secret["key"]]).decode()
            elif field := source.get("fieldRef"):
                part, key = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"]).groups()
                variables[entry["name"]] = self.metadata[part][key]
            else:
                variables[entry["name"]] = expand(entry.get("value", ""), variables)
        return variables

    def volume(self, name):
        [volume] = [each for each in self.spec["volumes"] if each["name"] == name]
        if claim := volume.get("persistentVolumeClaim"):
            self.kubelet.namespace.get(f"persistentvolumeclaims/{claim['claimName']}")
            return self.kubelet.volume
        folder = self.kubelet.network.folder / self.name / name
        folder.mkdir(parents=True)
        if config := volume.get("configMap"):
            for file, text in self.kubelet.namespace.get(f"configmaps/{config['name']}")["data"].items():
                (folder / file).write_text(text)
        else:
            folder.chmod(0o777)
        return folder

    def start(self):
        self.host = self.kubelet.free_hosts.pop()  # A replacement has another address.
        self.kubelet.publish_names()
        variables = self.environment()
        arguments = [expand(word, variables) for word in self.container.get("command", []) + self.container["args"]]
        user = self.spec["securityContext"]
        as_user = [
            "setpriv",
            f"--reuid={user['runAsUser']}",
            f"--regid={user['runAsGroup']}",
            "--clear-groups",
            "--nnp",
        ]
        machine = self.kubelet.network.prefix(self.host, self.hostname, self.files())
        command = [*machine, "--remount-ro", "/", *as_user, *arguments]
        self.process = self.kubelet.network.start(self.name, command, variables)
        self.report("Running", {"running": {"startedAt": now()}})

    def files(self):
        mounts = self.container.get("volumeMounts", [])
        volumes = [word for mount in mounts for word in ("--bind", self.volume(mount["name"]), mount["mountPath"])]
        return ["--dir", "/etc", "--dev", "/dev", "--ro-bind", "/sys", "/sys", *volumes, *image_files()]

    def report(self, phase, state):
        container = {"name": self.container["name"], "image": "", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": phase, "containerStatuses": [container | {"state": state}]}
        self.kubelet.namespace.request("PATCH", f"pods/{self.name}/status", {"status": status})

    def notice_end(self):
        if self.status is not None or not self.process or (status := self.process.poll()) is None:
            return
        self.status = status if status >= 0 else 128 - status
        self.kubelet.publish_names()
        ending = {"terminated": {"exitCode": self.status, "finishedAt": now()}}
        self.report("Succeeded" if self.status == 0 else "Failed", ending)

    def execute(self, *command):
        inside = ["nsenter", f"--target={descendants(self.process.pid)[0]}", "--mount", "--root", "--net", "--pid"]
        return subprocess.run([*inside, *command], timeout=TIMEOUT).returncode

    def passes(self, kind):
        probe = self.container[f"{kind}Probe"]
        if "exec" in probe:
            return self.execute(*probe["exec"]["command"]) == 0
        ports = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        address = f"{self.host.address}:{ports[probe['httpGet']['port']]}"
        fetch = [*self.host.prefix, sys.executable, "-c", FETCH, address, probe["httpGet"]["path"]]
        return subprocess.run(fetch, capture_output=True, timeout=TIMEOUT).returncode == 0


class Kubelet:
    def __init__(self, namespace, network):
        needs.programs("setpriv", "ldd")
        needs.that(jobs.WORKER.stat().st_mode & 0o005 == 0o005, "a build that other users may run")
        self.namespace, self.network = namespace, network
        self.free_hosts = list(network.hosts)
        self.pods = {}
        self.volume = network.folder / "volume"
        self.volume.mkdir()
        self.volume.chmod(0o777)

    def store(self, file):
        shutil.copy(file, self.volume)

    def publish_names(self):
        """A Service's name leads straight to its pod. A headless one names each pod, if it names unready ones."""
        names = {}
        for service in self.namespace.get("services")["items"]:
            name, spec = service["metadata"]["name"], service["spec"]
            for pod in self.pods.values():
                if (
                    not pod.host
                    or pod.status is not None
                    or not spec["selector"].items() <= pod.metadata["labels"].items()
                ):
                    continue
                if spec["clusterIP"] != "None":
                    names[name] = pod.host
                elif pod.spec.get("subdomain") == name and spec.get("publishNotReadyAddresses"):
                    names[f"{pod.hostname}.{name}"] = pod.host
        self.network.publish(names)

    def wait_until(self, condition):
        """Meanwhile it learns of new pods, without starting them, and reports those that end."""

        def holds():
            for described in self.namespace.get("pods")["items"]:
                self.pods.setdefault(described["metadata"]["name"], Pod(self, described))
            for pod in self.pods.values():
                pod.notice_end()
            return condition()

        return wait_until(holds, self.logs)

    def start(self, hostname):
        """Waits for the controllers to create a new pod whose host name begins so, and starts it."""
        [pod] = self.wait_until(
            lambda: [p for p in self.pods.values() if not p.host and p.hostname.startswith(hostname)]
        )
        pod.start()
        return pod

    def logs(self):
        return "\n".join(
            f"{name}: {pod.status}\n{pod.process.output}" for name, pod in self.pods.items() if pod.process
        )
