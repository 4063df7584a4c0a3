"""Shards and streams on several workers, and from an S3 server."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
import urllib.request

import jobs
import needs
import pyarrow.parquet as pq
import pytest
import s3fs
import shard_files
from shard_files import FORMATS, SETTINGS, Model, loss, shards, source, write_shards

import lockstep

FOR_SCRIPTS = {"PYTHONPATH": str(jobs.BUILD / "python"), "LOCKSTEP_PYTHON": sys.executable, "HF_HUB_OFFLINE": "1"}
SOURCES = [*FORMATS, "generator", "hugging-face"]
MINIO = jobs.ROOT / ".tools/minio/bin/minio"
USER, PASSWORD = "user-of-the-test", "password-of-the-test"


def launch(folder, workers, names, *flags, status=0, **variables):
    command = [jobs.LOCKSTEP, "run", "-n", str(workers), shard_files.__file__, folder, ",".join(names), *flags]
    environment = os.environ | FOR_SCRIPTS | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=jobs.TIMEOUT)
    assert status is None or done.returncode == status, done.stderr
    return done.stderr


def test_one_hash_on_1_3_and_7_workers_across_a_resume_and_a_kill(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for kind in FORMATS:
        write_shards(tmp_path, kind)
    launch(tmp_path, 7, SOURCES, "--stop-at=16")
    for name in SOURCES:
        assert "Saved step 19" in launch(tmp_path, 2, [name], status=None, DIE_AT="19")
    launch(tmp_path, 3, SOURCES)
    for name in SOURCES:
        alone, moved = jobs.Run(tmp_path / f"alone-{name}"), jobs.Run(tmp_path / f"run-{name}")
        lockstep.fit(Model(), source(tmp_path, name), loss, eval_data=source(tmp_path, name), out=alone.out, **SETTINGS)
        assert [step["workers"] for step in moved.steps[15:20]] == [7, 2, 2, 2, 3], name
        assert moved.hash == alone.hash, name
        assert moved.summary["eval"] == alone.summary["eval"], name


def test_workers_that_share_a_partition_replay_it_at_once(tmp_path):
    (place := tmp_path / "meeting").mkdir()
    launch(tmp_path, 2, ["meeting"], "--partitions=1", "--stop-at=10")
    launch(tmp_path, 2, ["meeting"], "--partitions=1", MEETING=str(place))
    lockstep.fit(Model(), shard_files.Generated(), loss, out=tmp_path / "alone", partitions=1, **SETTINGS)
    assert jobs.Run(tmp_path / "run-meeting").hash == jobs.Run(tmp_path / "alone").hash


class S3:
    def __init__(self, folder):
        needs.that(MINIO.exists(), "minio, from scripts/tools tests")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.folder = folder
        self.options = {"key": USER, "secret": PASSWORD, "endpoint_url": f"http://{self.address}"}
        self.start()
        self.files = s3fs.S3FileSystem(**self.options)
        self.files.mkdir("data")

    def start(self):
        variables = dict(MINIO_ROOT_USER=USER, MINIO_ROOT_PASSWORD=PASSWORD, MINIO_BROWSER="off", MINIO_UPDATE="off")
        command = [
            MINIO,
            "server",
            "--quiet",
            "--certs-dir",
            self.folder / "certs",
            "--address",
            self.address,
            self.folder / "s3",
        ]
        variables |= dict(MINIO_PROMETHEUS_AUTH_TYPE="public", HOME=str(self.folder))
        self.process = subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL)
        jobs.wait_until(lambda: self.get("health/cluster") is not None)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def get(self, page):
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"http://{self.address}/minio/{page}", timeout=5).read().decode()
        except OSError:
            return time.sleep(0.05)

    def bytes_sent(self):
        found = re.search(r"^minio_api_requests_traffic_sent_bytes\S* (\S+)", self.get("metrics/v3/api/requests"), re.M)
        return float(found[1]) if found else 0

    def upload(self, folder):
        self.files.put(str(folder), f"data/{folder.name}", recursive=True)
        return dict(pattern=f"s3://data/{folder.name}", storage_options=self.options)


@pytest.fixture
def s3(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = S3(tmp_path)
    yield server
    server.stop()


@pytest.mark.parametrize("kind", ["parquet", "tar"])
def test_four_hosts_fetch_an_epoch_about_once(tmp_path, s3, kind):
    """Each worker has a cache of its own, as on a host of its own."""
    folder = write_shards(tmp_path, kind, [400, 0, 90, 500, 300, 333, 21, 600] * 2)
    for path in folder.glob("*.gz"):
        path.unlink()
    for path in folder.glob("*.parquet"):  # Otherwise the footers would be most of the bytes.
        pq.write_table(pq.read_table(path), path, row_group_size=64, use_dictionary=False, compression="none")
    options = s3.upload(folder)
    shards(tmp_path, kind, **options)
    before = s3.bytes_sent()
    own_cache = json.dumps(options)
    launch(tmp_path, 4, [kind], "--epochs=1", "--batch=64", "--micro-batch=16", SHARDS_OPTIONS=own_cache, IDS="5000")
    fetched, stored = s3.bytes_sent() - before, sum(path.stat().st_size for path in folder.iterdir())
    print(f"fetched {fetched / stored:.3f} times the data")
    assert 0.8 * stored < fetched < 1.2 * stored
    assert len(list(tmp_path.glob("cache-*"))) == 4


def test_a_restart_of_the_server_changes_no_hash_and_the_verdict_blames_input(tmp_path, s3, capfd):
    options = s3.upload(write_shards(tmp_path, "parquet", [400] * 6))
    settings = SETTINGS | dict(epochs=1, shuffle_window=64)

    class Restarts(lockstep.Callback):
        def on_step(self, step):
            if step.step == 10:
                s3.stop()
                restart.start()

    restart = threading.Timer(3, s3.start)
    remote, local = jobs.Run(tmp_path / "remote"), jobs.Run(tmp_path / "local")
    lockstep.fit(
        Model(2400), shards(tmp_path, "parquet", **options), loss, callbacks=Restarts(), out=remote.out, **settings
    )
    restart.join()
    lockstep.fit(Model(2400), shards(tmp_path, "parquet"), loss, out=local.out, **settings)
    assert remote.hash == local.hash
    assert max(step["step_ms"] for step in remote.steps) > 1500
    assert remote.summary["verdict"]["bound"] == "input"


def test_a_store_that_hangs_or_refuses_fails_in_time_and_shows_no_credentials(tmp_path, s3, failure):
    options = s3.upload(write_shards(tmp_path, "tar"))
    data = shards(tmp_path, "tar", **options, deadline=1)
    s3.process.send_signal(signal.SIGSTOP)
    said = failure(lambda: lockstep.fit(Model(), data, loss, out=tmp_path / "out", max_bad_share=0.9, **SETTINGS), 1)
    s3.process.send_signal(signal.SIGCONT)
    assert re.search(r"'s3://data/tar/part-\S+' could not be read for 1 s", said)

    wrong = s3.options | {"secret": PASSWORD + "?"}
    signed = f"http://{USER}:{PASSWORD}@{s3.address}/data/a.tar?signature={PASSWORD}"
    for each in (options | {"storage_options": wrong}, {"pattern": signed}):
        with pytest.raises(Exception, match="not be read") as refusal:
            shards(tmp_path, "tar", **each, deadline=1)
        said += "".join(traceback.format_exception(refusal.value, limit=0))
    kept = [path.read_bytes() for name in ("out", "index") for path in (tmp_path / name).rglob("*") if path.is_file()]
    assert not any(secret.encode() in each for secret in (USER, PASSWORD) for each in (*kept, said.encode()))


def test_an_object_that_changes_is_refused(tmp_path, s3):
    data = shards(tmp_path, "tar", **s3.upload(folder := write_shards(tmp_path, "tar")))
    s3.files.pipe("data/tar/part-000.tar", (folder / "part-000.tar").read_bytes().replace(b"xxx", b"yyy"))
    with pytest.raises(Exception, match="part-000.tar' has changed"):
        data[0]
