"""Servers on loopback: real programs, and a base for stand-ins."""

import contextlib
import json
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import psutil

from devicemark.support.process import free_port
from support.commands import wait_for


@contextlib.contextmanager
def real_server(*command, port=None):
    port = port or free_port()
    with tempfile.TemporaryFile() as log:
        words = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen(words, stdout=log, stderr=subprocess.STDOUT)

        def is_ready():
            log.seek(0)
            assert process.poll() is None, log.read().decode()
            with contextlib.suppress(httpx.HTTPError):
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 200

        try:
            wait_for(is_ready)
            yield f"http://127.0.0.1:{port}"
        finally:
            for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
            process.wait()


class StandIn:
    """`respond` returns a status, a body and perhaps headers, or None to drop the connection."""

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def respond(self, method, path, body, headers):
        raise NotImplementedError

    def __enter__(self):
        respond = self.respond

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                if (response := respond(self.command, self.path, body, self.headers)) is None:
                    return
                status, content, *headers = response
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    with contextlib.suppress(ConnectionError):
                        self.wfile.write(content)

            do_GET = do_POST = do_HEAD = answer

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
