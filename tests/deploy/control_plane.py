"""A real etcd, kube-apiserver and kube-controller-manager on loopback, with a kubeconfig of their own."""

import contextlib
import http.client
import json
import os
import secrets
import shutil
import ssl
import subprocess
import sys

import jobs
import needs
from jobs import TIMEOUT
from machines import Process, wait_until
from processes import free_ports

PACKAGES = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "kustomize=5.8.1"]
TOOLS = ["etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "kustomize"]
# 1 is PR_SET_PDEATHSIG, and 9 is SIGKILL.
END_WITH_PARENT = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
WITH_THIS_PROCESS = [sys.executable, "-c", END_WITH_PARENT]


def find_tools():
    """On the path, or else installed from conda-forge into the checkout."""
    folder = None
    if not all(map(shutil.which, TOOLS)):
        folder = jobs.ROOT / ".tools/kubernetes/bin"
        install = [jobs.ROOT / "scripts/conda-prefix", folder.parent, *PACKAGES]
        needs.success_of(f"{', '.join(TOOLS)} on the path, or from conda-forge", *install)
    return {tool: shutil.which(tool, path=folder) for tool in TOOLS}


class ControlPlane:
    def __init__(self, folder, stack):
        needs.programs("openssl")
        self.folder, self.stack, self.tools = folder, stack, find_tools()
        self.port, clients, peers = free_ports(3)
        self.token = secrets.token_hex(16)
        key, self.certificate = folder / "key.pem", folder / "certificate.pem"
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test", "-keyout", key]
            + ["-addext", "subjectAltName=IP:127.0.0.1", "-out", self.certificate],
            check=True,
            capture_output=True,
        )
        self.trust = ssl.create_default_context(cafile=self.certificate)
        (folder / "tokens.csv").write_text(f"{self.token},tester,1,system:masters\n")
        self.write_kubeconfig()

        etcd, peer = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
        self.start(
            "etcd",
            data_dir=folder / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        server = self.start(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            endpoint_reconciler_type="none",
            tls_cert_file=self.certificate,
            tls_private_key_file=key,
            token_auth_file=folder / "tokens.csv",
            anonymous_auth="false",
            service_account_issuer="https://127.0.0.1",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.78.0.0/24",
        )
        wait_until(self.is_ready, lambda: server.output)
        self.start(
            "kube-controller-manager",
            kubeconfig=folder / "kubeconfig",
            secure_port=0,
            leader_elect="false",
            controllers="job,deployment,replicaset,serviceaccount",
        )

    def write_kubeconfig(self):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        config = {"apiVersion": "v1", "kind": "Config", "current-context": "test"}
        config["clusters"] = [{"name": "test", "cluster": cluster}]
        config["users"] = [{"name": "test", "user": {"token": self.token}}]
        config["contexts"] = [{"name": "test", "context": {"cluster": "test", "user": "test"}}]
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def start(self, tool, **flags):
        words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        environment = {"PATH": os.environ["PATH"]}
        process = Process([*WITH_THIS_PROCESS, self.tools[tool], *words], self.folder / f"{tool}.log", environment)
        self.stack.callback(process.end)
        return process

    def request(self, method, path, body=None):
        """Returns the status and the answer."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self.trust, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request(method, path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read().decode()

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.request("GET", "/readyz")[0] == 200

    def kubectl(self, *arguments, given=None):
        own = [f"--kubeconfig={self.folder}/kubeconfig", f"--cache-dir={self.folder}/cache"]
        command = [self.tools["kubectl"], *own, *arguments]
        environment = {"HOME": str(self.folder)}
        return subprocess.run(command, env=environment, input=given, capture_output=True, text=True, timeout=TIMEOUT)

    def render(self, kustomization):
        return subprocess.check_output([self.tools["kustomize"], "build", kustomization], text=True)

    def by_kind(self, manifests):
        """Parses them, without asking the server for their schemas."""
        as_json = ["annotate", "--local", "-f", "-", "-o", "json", "read=yes"]
        parsed = [json.loads(self.kubectl(*as_json, given=part).stdout) for part in manifests.split("\n---\n")]
        return {each["kind"]: each for each in parsed}


class Namespace:
    """One that enforces a pod security level, and warns of templates that would break it."""

    def __init__(self, plane, level="restricted"):
        self.plane, self.name = plane, f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        status, answer = plane.request(
            "POST", "/api/v1/namespaces", {"metadata": {"name": self.name, "labels": labels}}
        )
        assert status == 201, answer
        wait_until(lambda: self.get("serviceaccounts")["items"])

    def request(self, method, path, body=None):
        group = {"jobs": "apis/batch/v1"}.get(path.split("/")[0], "api/v1")
        status, answer = self.plane.request(method, f"/{group}/namespaces/{self.name}/{path}", body)
        assert status < 300, answer
        return json.loads(answer)

    def get(self, path):
        return self.request("GET", path)

    def apply(self, manifests, *flags):
        """Returns the server's complaints."""
        strictly = ["--validate=strict", "--warnings-as-errors", f"--namespace={self.name}"]
        done = self.plane.kubectl("apply", *strictly, *flags, "-f", "-", given=manifests)
        return done.stderr if done.returncode != 0 else ""
