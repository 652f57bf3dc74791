"""SeaweedFS on loopback: a real S3 server, which checks signatures."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

import boto3
import botocore.config
import botocore.exceptions

from . import ROOT
from .daemon import wait_until

KEY, SECRET = "AKIATESTKEY", "test/Secret+0123456789"
#: Bucket names. The public one allows anonymous reads.
PRIVATE, PUBLIC = "private", "public"
_IDENTITIES = [
    {
        "name": "user",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    },
    {"name": "anonymous", "actions": [f"Read:{PUBLIC}", f"List:{PUBLIC}"]},
]


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


class S3:
    def __init__(self, folder):
        program = shutil.which("weed", path=f"{ROOT}/.tools/s3/bin:{os.environ['PATH']}")
        assert program, "SeaweedFS is not installed: run scripts/test"
        (folder / "keys.json").write_text(json.dumps({"identities": _IDENTITIES}))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, _free_ports(len(names)), strict=True))
        command = [program, "server", "-s3", "-s3.config=keys.json", "-dir=."]
        command += [
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
        ]
        command += ["-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=0"]
        # With peers, the master would wait for a leader election.
        command += ["-master.peers=none"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.url = f"http://127.0.0.1:{ports['s3.port']}"
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.url,
            aws_access_key_id=KEY,
            aws_secret_access_key=SECRET,
            config=botocore.config.Config(signature_version="s3v4", retries={"max_attempts": 0}),
        )

    def _has_bucket(self, name):
        assert self.process.poll() is None, "SeaweedFS has ended: see its log"
        try:
            with contextlib.suppress(self.client.exceptions.BucketAlreadyOwnedByYou):
                self.client.create_bucket(Bucket=name)
            return self.client.put_object(Bucket=name, Key="first", Body=b"?" * 5000)
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False

    def wait(self):
        for name in (PRIVATE, PUBLIC):
            wait_until(lambda name=name: self._has_bucket(name), 90)

    def put(self, path, key, bucket=PRIVATE):
        """Upload a file, or everything in a folder."""
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                own = f"{key}/{file.relative_to(path)}" if path.is_dir() else key
                self.client.put_object(Bucket=bucket, Key=own, Body=file.read_bytes())
        return f"s3://{bucket}/{key}"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
