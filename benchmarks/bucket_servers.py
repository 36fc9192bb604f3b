"""Real S3 and GCS servers on loopback, with dummy keys. The S3 one counts, and can go down."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

BUCKET = "bucket"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class S3:
    """An S3 server.

    Attributes:
        requests: how many it has answered.
        sent: the bytes in those answers.
        before: is called with each request's method and path, and may call `go_down`.
    """

    def __init__(self) -> None:
        from moto.server import DomainDispatcherApplication, create_backend_app

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.port = _free_port()
        self.requests = 0
        self.sent = 0
        self.before: Callable[[str, str], None] = lambda method, path: None
        self._moto = DomainDispatcherApplication(create_backend_app)
        self._listen()

    def go_down(self, seconds: float) -> None:
        """Fail the requests that are under way, and then refuse connections for a while."""

        def outage() -> None:
            self.close()
            threading.Event().wait(seconds)
            self._listen()

        self._down = True
        threading.Thread(target=outage).start()

    def close(self) -> None:
        """Stop listening."""
        self._server.shutdown()
        self._server.server_close()

    def _listen(self) -> None:
        from werkzeug.serving import make_server

        self._server = make_server("127.0.0.1", self.port, self._answer, threaded=True)
        self._down = False
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def _answer(self, environ: dict[str, Any], start_response: Any) -> list[bytes]:
        if not self._down:
            self.before(environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if self._down:
            start_response("503 Service Unavailable", [])
            return []
        body = list(self._moto(environ, start_response))
        self.requests += 1
        self.sent += sum(map(len, body))
        return body


@contextlib.contextmanager
def s3() -> Iterator[S3]:
    """Run an S3 server with an empty bucket, and point `s3://` at it."""
    import s3fs

    with contextlib.closing(S3()) as server:
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.port}",
            **{f"AWS_{name}": "dummy" for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY")},
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "no_proxy": "127.0.0.1",
        }
        with mock.patch.dict(os.environ, variables):
            s3fs.S3FileSystem.clear_instance_cache()
            s3fs.S3FileSystem().mkdir(BUCKET)
            yield server


@contextlib.contextmanager
def gcs() -> Iterator[None]:
    """Run a GCS server with an empty bucket, and point `gs://` at it."""
    import fsspec.config
    from gcp_storage_emulator.server import create_server

    port = _free_port()
    variables = {
        "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}",
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # which would ask Google about the bucket
        "NO_GCE_CHECK": "true",
        "no_proxy": "127.0.0.1",
    }
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.dict(fsspec.config.conf, {"gs": {"token": "anon"}}),
        create_server("127.0.0.1", port, in_memory=True, default_bucket=BUCKET),
    ):
        yield
