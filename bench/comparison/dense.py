"""The dense all-reduce, beside MPI_Allreduce and Gloo, and against the limits of memory and network."""

import json
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from comparison.hosts import Host, bridged_hosts
from comparison.lab import Lab, mpirun, run_json, run_together, run_torch_peer
from comparison.results import Comparison, Figure

MIB = 1 << 20
RANKS = 2
MPI = "MPI_Allreduce"


def _report(runner: Lab, size: int, *flags: str, transport: str) -> Any:
    command = runner.bench("dense", f"--bytes={size}", f"--transport={transport}", *flags)
    return run_json([[*mpirun(RANKS, over_tcp=transport == "tcp"), *command]])


def ours_and_mpi(runner: Lab, size: int, transport: str) -> dict[str, Figure]:
    report = _report(runner, size, transport=transport)
    return {"ours": Figure.of_report(report), MPI: Figure.of_report(report["peers"][0])}


def _own_buffer(runner: Lab, size: int) -> dict[str, Figure]:
    return {"own": Figure.of_report(_report(runner, size, "--own-buffer", "--peer=none", transport="shm"))}


def _bare_sum(runner: Lab, size: int) -> dict[str, Figure]:
    if len(os.sched_getaffinity(0)) < RANKS:
        return {}
    report = run_json([[runner.program("bare_sum"), str(size), str(RANKS), str(runner.seconds)]])
    return {"bare": Figure.of_report(report)}


def _gloo(runner: Lab, size: int) -> dict[str, Figure]:
    return {"Gloo": Figure.of_samples(run_torch_peer("torch_dense", RANKS, str(runner.seconds), str(size), "own"))}


def one_host(runner: Lab) -> Iterator[Comparison]:
    small = runner.in_turn(partial(ours_and_mpi, runner, 4096, "shm"))
    yield Comparison("dense, one host, 4 KiB", small["ours"], MPI, small[MPI], within=1.5)
    for mebibytes in (1, 16, 100):
        size = mebibytes * MIB
        figures = runner.in_turn(
            partial(ours_and_mpi, runner, size, "shm"),
            partial(_own_buffer, runner, size),
            partial(_bare_sum, runner, size),
        )
        case = f"dense, one host, {mebibytes} MiB"
        yield Comparison(case, figures["ours"], MPI, figures[MPI], times_better=3.5)
        if "bare" in figures:
            yield Comparison(case, figures["ours"], "bare sum", figures["bare"], within=1.25)
        yield Comparison(f"{case}, own buffer", figures["own"], MPI, figures[MPI], times_better=1.5)


def over_tcp(runner: Lab) -> Iterator[Comparison]:
    for mebibytes in (16, 100):
        size = mebibytes * MIB
        figures = runner.in_turn(partial(ours_and_mpi, runner, size, "tcp"), partial(_gloo, runner, size))
        for peer in (MPI, "Gloo"):
            yield Comparison(f"dense, TCP, {mebibytes} MiB", figures["ours"], peer, figures[peer], times_better=1.2)


def _iperf3_bits_per_second(sender: Host, receiver: Host, seconds: float) -> float:
    server = [*receiver.prefix, "iperf3", "--server", "--one-off", "--bind", receiver.address]
    # The first second is left out, as the benchmark leaves out its first calls.
    client = ["iperf3", "--client", receiver.address, "--json", "--omit=1", f"--time={max(2, round(seconds))}"]
    once_it_listens = ["sh", "-c", 'until ss -Hltn | grep -q .; do sleep 0.02; done; exec "$@"', "sh"]
    output = run_together([server, [*receiver.prefix, *once_it_listens, *sender.prefix, *client]])[1]
    return float(json.loads(output)["end"]["sum_received"]["bits_per_second"])


def across_hosts(runner: Lab) -> Iterator[Comparison]:
    size = 64 * MIB

    def ours(hosts: Sequence[Host], wire: str) -> dict[str, Figure]:
        output = runner.run_on_hosts(hosts, runner.bench("dense", f"--bytes={size}", f"--wire={wire}"))
        return {wire: Figure.of_report(json.loads(output))}

    def hook(hosts: Sequence[Host]) -> dict[str, Figure]:
        return {"hook": Figure.of_samples(run_torch_peer("torch_dense", hosts, str(runner.seconds), str(size), "bf16"))}

    def limit(hosts: Sequence[Host]) -> dict[str, Figure]:
        """The time that one TCP stream needs for the bytes that each link of a ring carries."""
        bits = 8 * size * 2 * (len(hosts) - 1) / len(hosts)
        rate = _iperf3_bits_per_second(hosts[0], hosts[1], runner.seconds)
        return {"iperf3": Figure.exactly(1e3 * bits / rate, "ms")}

    with bridged_hosts(4, rate="1gbit") as hosts:
        wires = (partial(ours, hosts, wire) for wire in ("fp32", "int16", "int8"))
        figures = runner.in_turn(*wires, partial(limit, hosts), partial(hook, hosts))
    case = "dense, 4 hosts at 1 Gbit/s, 64 MiB"
    yield Comparison(case, figures["fp32"], "iperf3's rate", figures["iperf3"], times_better=0.93)
    yield Comparison("the same as int16", figures["int16"], "ours as fp32", figures["fp32"])
    yield Comparison("the same as int8", figures["int8"], "ours as fp32", figures["fp32"], times_better=3.4)
    yield Comparison("the same as int8", figures["int8"], "DDP's bf16 hook", figures["hook"], times_better=1.7)


def growth(runner: Lab) -> Iterator[Comparison]:
    """How time and memory grow with the buffer. Both sizes exceed the CPU's caches."""

    def measure(mebibytes: int, transport: str) -> dict[str, Figure]:
        report = _report(runner, mebibytes * MIB, "--peer=none", transport=transport)
        memory = Figure.exactly(report["max_resident_bytes"] / MIB, "MiB")
        return {f"time {mebibytes}": Figure.of_report(report), f"memory {mebibytes}": memory}

    for transport in ("shm", "tcp"):
        figures = runner.in_turn(partial(measure, 100, transport), partial(measure, 1000, transport))
        for cost, most in (("time", 11), ("memory", 10)):
            case = f"dense, {transport}, {cost} at 1000 MiB"
            yield Comparison(case, figures[f"{cost} 1000"], "ours at 100 MiB", figures[f"{cost} 100"], within=most)
