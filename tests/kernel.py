"""Real ipykernel processes, driven over the messaging protocol as a front end would."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

import zmq
from jupyter_client.blocking.client import BlockingKernelClient
from jupyter_client.connect import write_connection_file

Message = dict[str, Any]
WINDOWS = sys.platform == "win32"
ON_COLAB = bool(os.environ.get("COLAB_STAND_IN"))  # every kernel then has the shell of `colab.py`
TIMEOUT = 120
# The fork server never touches CUDA or ZeroMQ, neither of which survives a fork.
_processes = multiprocessing.get_context("spawn" if WINDOWS else "forkserver")
_processes.set_forkserver_preload(["tests.gpus", "tests.warm_up"])


def _serve(folder: str, connection_file: str, devices: int, memory_mib: int, is_colab: bool) -> None:
    from ipykernel.kernelapp import IPKernelApp

    from tests import colab, gpus

    gpus.provide(devices, memory_mib)
    multiprocessing.set_start_method(None, force=True)  # DataLoader workers start as in any kernel
    os.chdir(folder)
    os.environ["IPYTHONDIR"] = str(Path(folder) / "profile")
    for descriptor in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    IPKernelApp.launch_instance(["-f", connection_file], **(colab.install() if is_colab else {}))


class Kernel:
    """A kernel in a folder of its own. It starts when it is first used."""

    allow_stdin = False

    def __init__(self, devices: int = 2, memory_mib: int = 1024, is_colab: bool = ON_COLAB) -> None:
        self.is_colab = is_colab
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        self._file = str(self.folder / "kernel.json")
        arguments = (str(self.folder), self._file, devices, memory_mib, is_colab)
        self._process = _processes.Process(target=_serve, args=arguments)
        self._client: BlockingKernelClient | None = None
        self.messages: list[Message] = []  # what the latest request published
        self.reply: Message = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._client:
            self._process.kill()
            self._process.join()
            self._client.stop_channels()
        self._temporary.cleanup()

    def run(self, code: str, *, silent: bool = False, cell_id: str | None = None) -> str | None:
        """Run a cell; return the first error that it showed or raised, else None."""
        request = self.start(code, silent=silent, cell_id=cell_id)
        self.wait(request)
        while (reply := self.client.get_shell_msg(timeout=TIMEOUT))["parent_header"]["msg_id"] != request:
            pass
        self.reply = reply["content"]
        errors = self.contents("error") + [self.reply] * (self.reply["status"] == "error")
        return f"{errors[0]['ename']}: {errors[0]['evalue']}" if errors else None

    def start(self, code: str, *, silent: bool = False, cell_id: str | None = None) -> str:
        content = {"code": code, "silent": silent, "allow_stdin": self.allow_stdin, "stop_on_error": False}
        metadata = {"colab": {"cell_id": cell_id}} if self.is_colab else {"cellId": cell_id}
        return self.send("execute_request", content, metadata if cell_id else {})

    def interrupt(self) -> None:
        os.kill(self._process.pid or 0, signal.SIGINT)

    def send(self, kind: str, content: Message, metadata: Message | None = None) -> str:
        message = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(message)
        return str(message["header"]["msg_id"])

    def wait(self, request: str) -> None:
        """Collect what the kernel publishes until it is done with the request."""
        self.messages = []
        while True:
            message = self.client.get_iopub_msg(timeout=TIMEOUT)
            self.messages.append(message)
            ours = message["parent_header"].get("msg_id") == request
            if ours and message["content"].get("execution_state") == "idle":
                return

    def contents(self, kind: str) -> list[Message]:
        return [message["content"] for message in self.messages if message["msg_type"] == kind]

    @property
    def printed(self) -> str:
        return "".join(stream["text"] for stream in self.contents("stream") if stream["name"] == "stdout")

    @property
    def client(self) -> BlockingKernelClient:
        if self._client is None:
            address = {"ip": "127.0.0.1"} if WINDOWS else {"transport": "ipc", "ip": str(self.folder / "ipc")}
            write_connection_file(self._file, key=b"clinic", **address)
            self._process.start()
            self._client = BlockingKernelClient(connection_file=self._file)
            self._client.load_connection_file()
            self._client.context.setsockopt(zmq.RECONNECT_IVL, 5)
            self._client.start_channels(hb=False)
            self._wait_until_ready(self._client)
        return self._client

    def _wait_until_ready(self, client: BlockingKernelClient) -> None:
        """The client's own `wait_for_ready` sleeps for longer than a forked kernel takes to start."""
        is_heard = False
        while not is_heard:  # what is published before the subscription arrives is lost
            client.kernel_info()
            client.get_shell_msg(timeout=TIMEOUT)
            with contextlib.suppress(queue.Empty):
                is_heard = bool(client.get_iopub_msg(timeout=0.01))
