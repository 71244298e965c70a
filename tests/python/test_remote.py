"""S3, against SeaweedFS on loopback."""

import contextlib
import json
import os
import pickle
import shutil
import socket
import subprocess
import time

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet
import pytest

import twinset as ts
from contract import check_iterable, load, numbers, plain, rows_in

pytestmark = pytest.mark.slow


def free_ports(n):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [server.getsockname()[1] for server in servers]


@pytest.fixture
def s3(tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    keys = {"accessKey": "user", "secretKey": "hidden"}
    identity = {
        "name": "user",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *(
            "weed",
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
        ),
        *(
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=20",
            f"-dir={tmp_path}",
        ),
        f"-s3.config={tmp_path}/s3.json",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            query = f"endpoint_override=127.0.0.1:{ports['s3.port']}&scheme=http&region=us-east-1"
            address = f"s3://user:hidden@bucket/{{}}?{query}&allow_bucket_creation=true"
            for _ in range(600):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", ports["s3.port"])):
                        break
                time.sleep(0.1)
            system = pyarrow.fs.FileSystem.from_uri(address.format(""))[0]
            system.create_dir("bucket")
            yield system, address.format
        finally:
            server.kill()


def test_s3(s3, tmp_path, monkeypatch):
    system, uri = s3

    def put(name, values):
        pyarrow.parquet.write_table(pa.table({"n": values}), f"bucket/{name}", filesystem=system)

    put("t/0.parquet", [0, 1, 2]), put("t/1.parquet", [3, 4])
    assert plain(ts.read(uri("t"))[:]) == {"n": [0, 1, 2, 3, 4]}
    put("t/1.parquet", [5, 6])
    assert plain(ts.read(uri("t/*.parquet"))[:]) == {"n": [0, 1, 2, 5, 6]}
    check_iterable(ts.stream("bucket/t", filesystem=system))

    numbers(9).save(tmp_path / "saved")
    pyarrow.fs.copy_files(str(tmp_path / "saved"), "bucket/saved", destination_filesystem=system)
    with load(ts.read(uri("saved")), num_workers=1) as loader:
        assert rows_in(loader) == list(range(9))

    with system.open_output_stream("bucket/bad.jsonl") as file:
        file.write(b"{}\nnot json\n")
    with pytest.raises(ts.DataError, match=r"^s3://bucket/bad.jsonl, line 2"):
        ts.read(uri("bad.jsonl"))

    streamed = ts.stream(uri("t"))
    with load(streamed.map(lambda row: row["n"]), 5, num_workers=1) as loader:
        assert plain(list(loader)) == [[0, 1, 2, 5, 6]]
    packed = pickle.dumps(streamed)
    assert b"hidden" not in packed
    assert len(list(pickle.loads(packed))) == 5
    for name in [name for name in os.environ if name.startswith("TWINSET_URI_")]:
        monkeypatch.delenv(name)
    with pytest.raises(ts.ArgumentError, match=r"secrets of s3://user:\*\*\*@bucket"):
        list(pickle.loads(packed))
