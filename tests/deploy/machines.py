"""Machines on a network of their own, each with its own name, processes and /dev/shm. They need root."""

import contextlib
import shutil
import subprocess
import time
from pathlib import Path

import needs
from jobs import TIMEOUT
from processes import descendants

THIS_SYSTEM = ["--dev-bind", "/", "/", "--ro-bind", "/sys", "/sys", "--tmpfs", "/dev/shm"]


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


class Process(subprocess.Popen):
    """A machine's first process. Its end is that of all the others, and it ends with the test."""

    def __init__(self, command, log, environment=None):
        self.log = log
        with log.open("a") as output:
            super().__init__(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def workers(self):
        found = []
        for pid in descendants(self.pid):
            with contextlib.suppress(OSError):
                found += [pid] if Path(f"/proc/{pid}/comm").read_text() == "worker\n" else []
        return found

    def end(self):
        self.kill()
        self.wait()


class Network:
    def __init__(self, folder, hosts, stack):
        self.folder, self.hosts, self.stack = folder, hosts, stack
        (folder / "resolv.conf").touch()
        (folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        self.publish({})

    def publish(self, names):
        """From now on these names resolve, and no others. Rewritten in place, as the machines have it mounted."""
        lines = ["127.0.0.1 localhost", *(f"{host.address} {name}" for name, host in names.items())]
        (self.folder / "hosts").touch()
        with (self.folder / "hosts").open("r+") as file:
            file.write("\n".join(lines).ljust(4095) + "\n")

    def prefix(self, host, name, system=THIS_SYSTEM):
        """Put this in front of a command to run it on the machine. `system` is bwrap's flags for its files."""
        files = ["hosts", "resolv.conf", "nsswitch.conf"]
        names = [word for file in files for word in ("--ro-bind", self.folder / file, f"/etc/{file}")]
        own = ["--unshare-uts", "--hostname", name, "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
        return [*host.prefix, shutil.which("bwrap"), *map(str, [*system, *names, *own])]

    def start(self, name, command, environment=None):
        process = Process(command, self.folder / f"{name}.log", environment)
        self.stack.callback(process.end)
        return process


@contextlib.contextmanager
def network(folder, machines):
    needs.programs("bwrap")
    with needs.hosts(machines) as hosts, contextlib.ExitStack() as stack:
        yield Network(folder, hosts, stack)
