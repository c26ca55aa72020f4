"""Times an example's bug without crashpoint: on loopback, in real time, with one fault.

Usage: .ci/postgres python3 benches/native/baseline.py EXAMPLE
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from proxy import Proxy

RESTART_DELAY_SECONDS = 1
# No wait proves that an effect is lost. This one is two of the examples' longest polls.
LOSS_TIMEOUT_SECONDS = 10
DUPLICATE_TIMEOUT_SECONDS = 1_200
SERVER = dict(pair.split("=", 1) for pair in os.environ["CRASHPOINT_POSTGRES"].split())


@dataclass
class Fault:
    """A crash after the response that has `response_text` to a request that has `request_text`."""

    request_text: bytes
    response_text: bytes
    expects_duplicate: bool = False
    is_http: bool = False


FAULTS = {
    "rust": Fault(b"UPDATE outbox", b"UPDATE 1"),
    "python": Fault(b"INSERT INTO orders", b"INSERT 0 1"),
    "node": Fault(b"POST /charges", b"HTTP/1", expects_duplicate=True, is_http=True),
    "java": Fault(b"INSERT INTO ledger", b"INSERT 0 1", expects_duplicate=True),
}


class ApiHandler(BaseHTTPRequestHandler):
    """An outside API that records the idempotency key of each request."""

    keys: set[str] = set()  # noqa: RUF012

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.keys.add(self.headers["Idempotency-Key"])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n{}")


def run_psql(database: str, *arguments: str) -> str:
    options = " ".join(f"{k}={v}" for k, v in (SERVER | {"dbname": database}).items())
    command = ["psql", "-XqAt", "-vON_ERROR_STOP=1", options, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def wait_until(condition: Callable[[], bool], timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(min(timeout_seconds / 1_000, 1))
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def send_request(request: dict[str, Any], port: int) -> None:
    method, url = request["send"].split()
    body = request.get("body") or json.dumps(request["json"])
    headers = request.get("headers", {"Content-Type": "application/json"})
    connection = HTTPConnection("127.0.0.1", port)
    # The crash can precede the response.
    with suppress(OSError, HTTPException):
        connection.request(method, "/" + url.split("/", 3)[3], body, headers)
        connection.getresponse()


def measure_example(name: str) -> None:
    os.chdir(Path(__file__).parents[2] / "examples" / name)
    config, fault = tomllib.loads(Path("crashpoint.toml").read_text()), FAULTS[name]
    (database, service), *apis = config["services"].items()
    (program,) = config["programs"].values()

    api = ThreadingHTTPServer(("127.0.0.1", 0), ApiHandler)
    threading.Thread(target=api.serve_forever, daemon=True).start()
    ports = {False: int(SERVER["port"]), True: api.server_port}
    has_crashed = threading.Event()

    def crash_program() -> None:
        os.killpg(process.pid, signal.SIGKILL)
        has_crashed.set()

    ports[fault.is_http] = Proxy(
        ports[fault.is_http], fault.request_text, fault.response_text, crash_program
    ).port
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    replacements = {
        f"{database}:5432": f"127.0.0.1:{ports[False]}",
        "//postgres@": f"//{SERVER['user']}:{SERVER['password']}@",
        "user=postgres": f"user={SERVER['user']}&password={SERVER['password']}",
        str(program["port"]): str(port),
    } | {f"//{host}/": f"//127.0.0.1:{ports[True]}/" for host, _ in apis}

    def use_loopback(text: str) -> str:
        for old, new in reversed(replacements.items()):
            text = text.replace(old, new, 1)
        return text

    variables = config["env"] | program.get("env", {})
    environment = os.environ | {k: use_loopback(v) for k, v in variables.items()}

    def start_command(command: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            use_loopback(command),
            shell=True,
            env=environment,
            start_new_session=True,
            stderr=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )

    def count_effects() -> int:
        if apis:
            return len(ApiHandler.keys)
        return len(run_psql(database, "-c", "TABLE ledger").splitlines())

    run_psql("postgres", "-c", f"CREATE DATABASE {database}")
    if "setup" in service:
        assert start_command(service["setup"]).wait() == 0, "The setup failed."
    else:
        schema = Path(service["schema"])
        for path in sorted(schema.glob("*.sql")) or [schema]:
            run_psql(database, "-f", str(path))

    started_at = time.monotonic()
    process = start_command(program["run"])
    try:
        assert wait_until(lambda: is_listening(port), 30), "The program did not listen."
        send_request(config["requests"][0], port)
        assert has_crashed.wait(30), "The fault was not injected."
        process.wait()
        time.sleep(RESTART_DELAY_SECONDS)
        process = start_command(program["run"])
        if fault.expects_duplicate:
            has_bug = wait_until(lambda: count_effects() > 1, DUPLICATE_TIMEOUT_SECONDS)
        else:
            has_bug = not wait_until(lambda: count_effects() > 0, LOSS_TIMEOUT_SECONDS)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    outcome = "shows the bug" if has_bug else "has not shown the bug"
    print(f"{time.monotonic() - started_at:.1f} s  {name}, natively: {outcome}")


if __name__ == "__main__":
    measure_example(sys.argv[1])
