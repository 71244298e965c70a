"""Stores for tests and benchmarks: an fsspec file system, and S3 on loopback behind a proxy."""

import collections
import contextlib
import http.client
import http.server
import json
import os
import socket
import subprocess
import sys
import threading
import time

import fsspec
import pyarrow.fs
from fsspec.implementations.local import LocalFileSystem


class Counted(LocalFileSystem):
    """`counted://` is the local disk. It lists its reads, and calls `before` ahead of each."""

    protocol = "counted"
    reads: list = []  # noqa: RUF012
    writes: list = []  # noqa: RUF012
    before = None

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("counted://"))

    def cat_file(self, path, start=None, end=None, **options):
        if Counted.before:
            Counted.before(path)
        data = super().cat_file(path, start, end)
        Counted.reads.append((os.path.basename(path), len(data)))
        return data

    def put_file(self, source, path, **options):
        if Counted.before:
            Counted.before(path)
        Counted.writes.append(os.path.basename(path))
        super().put_file(source, path)

    @classmethod
    def bytes_read(cls):
        """Since the last call."""
        total = sum(size for _, size in cls.reads)
        cls.reads.clear()
        return total


fsspec.register_implementation("counted", Counted, clobber=True)


def free_ports(n):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(n)]
        return [server.getsockname()[1] for server in servers]


def s3_uri(port, path):
    query = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    return f"s3://user:hidden@bucket/{path}?{query}&allow_bucket_creation=true"


@contextlib.contextmanager
def seaweed(folder):
    """Gives the port of an S3 server that has the bucket `bucket`."""
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    keys = {"accessKey": "user", "secretKey": "hidden"}
    actions = ["Admin", "Read", "Write", "List"]
    identity = {"name": "user", "credentials": [keys], "actions": actions}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("s3", "master", "volume", "filer")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256"),
        *("-volume.max=40", f"-dir={folder}", f"-s3.config={folder}/s3.json"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", ports["s3.port"])):
                        break
                time.sleep(0.1)
            pyarrow.fs.FileSystem.from_uri(s3_uri(ports["s3.port"], ""))[0].create_dir("bucket")
            yield ports["s3.port"]
        finally:
            server.kill()


def run_with_ray(script, folder, *arguments):
    """Without a cluster's file in its home, Ray asks the clouds' metadata servers where it is."""
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    env = os.environ | {"HOME": str(folder), "RAY_USAGE_STATS_ENABLED": "0"}
    # On any system, this keeps it on loopback.
    env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    command = [sys.executable, "-c", script, folder, *arguments]
    subprocess.run(command, env=env, check=True, timeout=400)


class Proxy(http.server.ThreadingHTTPServer):
    """Delays and counts requests. `fault(number)` may answer "drop", "cut", "stall" or "busy"."""

    request_queue_size = 256

    def __init__(self, target, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.target, self.delay, self.fault = target, delay, lambda number: None
        self.counts, self.lock = collections.Counter(), threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def uri(self, path):
        return s3_uri(self.server_port, path)

    def handle_error(self, request, address):
        """A client may hang up."""

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def setup(self):
        super().setup()
        self.onward = http.client.HTTPConnection("127.0.0.1", self.server.target)

    def finish(self):
        self.onward.close()
        super().finish()

    def body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        parts = [self.rfile.readline()]
        while size := int(parts[-1], 16):
            parts += [self.rfile.read(size + 2), self.rfile.readline()]
        return b"".join([*parts, self.rfile.readline()])

    def forward(self):
        proxy, body = self.server, self.body()
        with proxy.lock:
            proxy.counts["requests"] += 1
            fault = proxy.fault(proxy.counts["requests"])
        time.sleep(30 if fault == "stall" else proxy.delay)
        self.close_connection = fault is not None
        if fault in ("drop", "stall"):
            return
        if fault == "busy":
            self.send_error(503)
            return
        self.onward.request(self.command, self.path, body or None, dict(self.headers))
        answer = self.onward.getresponse()
        data = answer.read()
        with proxy.lock:
            proxy.counts["bytes"] += len(data)
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if fault == "cut" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward  # noqa: N815

    def log_message(self, *arguments):
        pass
