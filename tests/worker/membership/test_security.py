"""Only members get in. Every socket that these tests call belongs to a job that they have started on loopback."""

import contextlib
import os
import random
import re
import signal
import socket
import struct
import subprocess
from pathlib import Path

import jobs
import needs
import pytest
from jobs import COORDINATOR, TIMEOUT
from processes import FOREVER, SAMPLE_WORKER, children_of, lockstep_run, mpirun, read_line

pytestmark = pytest.mark.quick

SECRET = "5e3c0f1d-open-sesame"


def listening(pid):
    """The addresses and ports of the process's own TCP listeners."""
    inodes = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            inodes.add(os.readlink(descriptor))
    found = []
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        path = Path(f"/proc/{pid}/net/{table}")
        for row in map(str.split, path.read_text().splitlines()[1:] if path.exists() else []):
            if row[3] == "0A" and f"socket:[{row[9]}]" in inodes:
                address, port = row[1].split(":")
                packed = b"".join(struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", address))
                found.append((socket.inet_ntop(family, packed).removeprefix("::ffff:"), int(port, 16)))
    return found


def stop(job):
    job.send_signal(signal.SIGUSR1)
    return job.end()


@pytest.mark.parametrize("launcher", [mpirun, lockstep_run])
def test_a_job_on_one_host_listens_on_loopback_alone(start, launcher):
    job = start(*launcher(3), FOREVER, "transport=tcp")
    pids = [rank["pid"] for rank in job.ranks(3)] + ([job.pid] if launcher is lockstep_run else [])
    addresses = [address for pid in pids for address, _ in listening(pid)]
    assert len(addresses) >= 4  # The coordinator's, and one for each rank's data.
    assert set(addresses) == {"127.0.0.1"}
    assert stop(job)[0] == 75


def http2_frame(kind, flags, stream, payload):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def grpc_call(message):
    """A well-formed call to the coordinator, without the token."""
    fields = {":method": "POST", ":scheme": "http", ":path": "/lockstep.proto.Coordinator/Attend", ":authority": "a"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    block = b"".join(
        bytes([0, len(key)]) + key.encode() + bytes([len(value)]) + value.encode() for key, value in fields.items()
    )
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + http2_frame(4, 0, 0, b"")
    return preface + http2_frame(1, 4, 1, block) + http2_frame(0, 0, 1, message)


def test_stray_slow_and_oversized_messages_do_not_disturb_a_job(start):
    job = start(*lockstep_run(3), FOREVER, "transport=tcp")
    pids = [job.pid] + [rank["pid"] for rank in job.ranks(3)]
    ports = [port for pid in pids for address, port in listening(pid) if address == "127.0.0.1"]
    assert len(ports) >= 4
    call = grpc_call(b"\0\0\0\0\2\x3a\0")
    strays = [b"", b"GET / HTTP/1.1\r\n\r\n", call, call[:30], grpc_call(b"\0\x7f\xff\xff\xff" + bytes(9000))]
    strays += [call[:33] + b"\xff\xff\xff\0\0\0\0\0\1" + bytes(8 << 20), random.Random(1).randbytes(8 << 20)]
    with contextlib.ExitStack() as held:
        for port in ports:
            for words in strays * 5:
                caller = held.enter_context(socket.create_connection(("127.0.0.1", port)))
                caller.setblocking(False)
                with contextlib.suppress(BlockingIOError, ConnectionError):
                    caller.send(words)
        refused = held.enter_context(socket.create_connection(("127.0.0.1", listening(job.pid)[0][1]), timeout=TIMEOUT))
        refused.sendall(call)
        answer = b""
        while b"wrong token" not in answer:
            answer += (more := refused.recv(4096))
            assert more, answer
        status, errors = stop(job)  # This needs all ranks to make a step and to reach the coordinator.
    assert status == 75 and "error:" not in errors, errors


def start_coordinator(start, *flags, workers=2, **variables):
    process = start(COORDINATOR, "--listen", "127.0.0.1:0", "--workers", workers, *flags, **variables)
    while not (found := re.search(r"listening on 127\.0\.0\.1:(\d+)", line := read_line(process.stderr))):
        assert line
    return process, found[1]


def private(path, contents):
    path.write_bytes(contents)
    path.chmod(0o600)
    return path


def test_the_token_is_in_no_log_no_file_of_the_run_and_no_command_line(start, tmp_path):
    token = private(tmp_path / "token", b"\xef\xbb\xbf" + SECRET.encode() + b"\r\n")
    server, port = start_coordinator(start, "--token-file", token)
    out = tmp_path / "run"
    settings = dict(coordinator=f"127.0.0.1:{port}", transport="tcp", verbose=True, steps=10**9)
    workers = [
        start(*jobs.command(out, token_file=token, **settings), LOCKSTEP_TOKEN="the file wins"),
        start(*jobs.command(out, **settings), LOCKSTEP_TOKEN=SECRET),
    ]
    jobs.Run(out).wait_for_step(2)
    seen = [Path(f"/proc/{process.pid}/cmdline").read_bytes() for process in [server, *workers]]
    workers[0].send_signal(signal.SIGUSR1)
    for process in [*workers, server]:
        seen += process.communicate(timeout=TIMEOUT)
    assert [worker.returncode for worker in workers] == [75, 75]
    files = [path for path in out.rglob("*") if path.is_file()]
    assert len(files) > 3
    assert not any(SECRET.encode() in contents for contents in seen + [path.read_bytes() for path in files])


def test_the_launchers_own_token_stays_in_the_workers_environment(start):
    job = start(*lockstep_run(2), FOREVER, "verbose=1", "transport=tcp")
    job.ranks(2)
    pids = children_of(job.pid)
    token = re.search(rb"LOCKSTEP_TOKEN=(\w{32,})\0", Path(f"/proc/{pids[0]}/environ").read_bytes())[1]
    assert not any(token in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in [job.pid, *pids])
    assert token.decode() not in stop(job)[1]


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (None, "cannot read"),
        (b" \n", "is empty"),
        (SECRET.encode() * 99, "longer than"),
        (SECRET.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_token_file_is_refused_without_showing_a_secret(start, tmp_path, contents, words):
    name = SECRET if contents is None else private(tmp_path / "token", contents)
    status, errors = start(COORDINATOR, "--listen", "127.0.0.1:0", "--workers", 1, "--token-file", name).end()
    assert status == 2 and words in errors and SECRET not in errors


def test_a_token_file_that_others_can_read_is_mentioned(start, tmp_path):
    private(tmp_path / "token", b"x").chmod(0o644)
    server = start(COORDINATOR, "--listen", "127.0.0.1:0", "--workers", 1, "--token-file", tmp_path / "token")
    assert "chmod 600" in read_line(server.stderr)


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """Two self-signed certificates, ours and theirs, made as docs/reference/security.md says."""
    needs.programs("openssl")
    folder = tmp_path_factory.mktemp("tls")
    for name in ("ours", "theirs"):
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}.invalid,IP:127.0.0.1"]
        subprocess.run(
            [*command, "-keyout", f"{name}.key", "-out", f"{name}.crt"], cwd=folder, check=True, capture_output=True
        )
    return folder


def identity(pem, name, prefix=""):
    return [f"{prefix}tls-cert={pem / name}.crt", f"{prefix}tls-key={pem / name}.key"]


@pytest.mark.timing
@pytest.mark.parametrize("mutual", [False, True])
def test_tls_admits_those_with_the_right_certificates_and_token(start, pem, mutual):
    ours, theirs = (f"tls-ca={pem / name}.crt" for name in ("ours", "theirs"))
    flags = identity(pem, "ours", "--") + ([f"--{ours}"] if mutual else [])
    server, port = start_coordinator(start, *flags, LOCKSTEP_TOKEN=SECRET)

    def worker(*arguments, token=SECRET):
        return start(SAMPLE_WORKER, f"coordinator=127.0.0.1:{port}", *arguments, LOCKSTEP_TOKEN=token)

    member = [ours, *(identity(pem, "ours") if mutual else [])]
    strangers = [[], [theirs]] + ([[ours], [ours, *identity(pem, "theirs")]] if mutual else [])
    for stranger in [worker(*arguments, "timeout=1", "stall-timeout=1") for arguments in strangers]:
        status, errors = stranger.end()
        assert status == 1 and "--tls-ca" in errors, errors
    assert worker(*member, token="another").end()[0] == 2
    assert [process.end()[0] for process in [worker(*member), worker(*member), server]] == [0, 0, 0]


def test_rank_zero_serves_tls_at_an_address_that_its_certificate_does_not_name(start, two_hosts, pem):
    arguments = [f"tls-ca={pem}/ours.crt", *identity(pem, "ours"), "verbose=1"]
    status, errors = start(*two_hosts, SAMPLE_WORKER, *arguments).end()
    assert status == 0 and "registered at 10.0.0.1:" in errors, errors


@pytest.mark.timing
def test_rank_zero_really_speaks_tls(start, pem):
    job = start(*mpirun(2), f"tls-ca={pem}/theirs.crt", *identity(pem, "ours"), "timeout=1")
    status, errors = job.end()
    assert status == 1 and "--tls-ca signed its certificate" in errors, errors


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"cert": "ours.crt"}, "go together"),
        ({"ca": "ours.crt"}, "needs --tls-cert"),
        ({"cert": "ours.crt", "key": "theirs.key"}, "is not the key of"),
        ({"cert": "ours.key", "key": "ours.key"}, "holds no certificate"),
        ({"cert": "ours.crt", "key": "ours.crt"}, "holds no private key"),
        ({"cert": "absent", "key": "ours.key"}, "No such file"),
        ({"cert": ".", "key": "ours.key"}, "Is a directory"),
    ],
)
def test_bad_tls_files_are_named(start, pem, files, words):
    flags = [f"--tls-{flag}={pem / name}" for flag, name in files.items()]
    status, errors = start(COORDINATOR, "--listen", "127.0.0.1:0", "--workers", 1, *flags).end()
    assert (status, len(errors.splitlines())) == (2, 1) and words in errors, errors
