"""Runs a function on each rank of a "lockstep" group. The ranks are forked from one process that has imported torch."""

import multiprocessing
import os
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist

import lockstep  # noqa: F401

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])


def _rank_main(body, arguments, store, rank, size, timeout, transport):
    os.environ.update(LOCKSTEP_TRANSPORT=transport, GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    dist.init_process_group("lockstep", f"file://{store}", timedelta(seconds=timeout), size, rank)
    body(rank, size, *arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def run_ranks(size, body, *arguments, timeout=120, transport="auto"):
    """Calls body(rank, size, *arguments). A rank's traceback goes to the test's standard error."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _context.Process(
                target=_rank_main, args=(body, arguments, f"{folder}/store", rank, size, timeout, transport)
            )
            for rank in range(size)
        ]
        try:
            for process in ranks:
                process.start()
            for process in ranks:
                process.join(300)
            assert [process.exitcode for process in ranks] == [0] * size
        finally:
            for process in ranks:
                process.kill()
