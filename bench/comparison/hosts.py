"""Several hosts on one machine: network namespaces joined by a bridge, over links of a given rate.

The bridge has a namespace too, so the machine's own network is never touched and cannot be reached. No namespace has a
name. Each is held by a process that ends with this one, so not even SIGKILL leaves any behind.
"""

import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass


class HostsUnavailable(Exception):
    pass


@dataclass(frozen=True)
class Host:
    """Its one interface is `eth0`."""

    address: str
    holder: int  # The process that keeps the namespace.

    @property
    def prefix(self) -> list[str]:
        """Put this in front of a command to run it on the host."""
        return ["nsenter", f"--net=/proc/{self.holder}/ns/net"]

    def configure(self, tool: str, *lines: str) -> None:
        """Runs lines of `ip` or `tc` on the host."""
        script = "\n".join(lines)
        done = subprocess.run([*self.prefix, tool, "-batch", "-"], input=script, capture_output=True, text=True)
        if done.returncode != 0:
            raise HostsUnavailable(f"{tool} refused {script!r}: {done.stderr.strip()}")


@contextlib.contextmanager
def _namespace(address: str) -> Iterator[Host]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; read _"], stdin=pipe, stdout=pipe, stderr=pipe
    ) as holder:
        assert holder.stdout and holder.stderr
        if not holder.stdout.readline():
            raise HostsUnavailable(f"network namespaces need root ({holder.stderr.read().decode().strip()})")
        yield Host(address, holder.pid)


@contextlib.contextmanager
def bridged_hosts(count: int, rate: str | None = None) -> Iterator[list[Host]]:
    """`rate`, such as "1gbit", limits each host's link in each direction. Raises HostsUnavailable."""
    for tool in ("unshare", "nsenter", "ip", "tc"):
        if not shutil.which(tool):
            raise HostsUnavailable(f"`{tool}` is missing; install util-linux and iproute2")
    with contextlib.ExitStack() as stack:
        switch = stack.enter_context(_namespace(""))
        switch.configure("ip", "link add bridge0 type bridge", "link set bridge0 up")
        hosts = [stack.enter_context(_namespace(f"10.77.0.{number + 1}")) for number in range(count)]
        for number, host in enumerate(hosts):
            port = f"port{number}"
            switch.configure(
                "ip",
                f"link add {port} type veth peer name eth0 netns {host.holder}",
                f"link set {port} master bridge0 up",
            )
            host.configure("ip", "link set lo up", f"address add {host.address}/24 dev eth0", "link set eth0 up")
            for side, device in ((host, "eth0"), (switch, port)) if rate else ():
                side.configure("tc", f"qdisc add dev {device} root tbf rate {rate} burst 256kb latency 50ms")
        yield hosts
