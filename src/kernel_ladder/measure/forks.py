"""Warm workers: each is forked from a server that has imported the libraries, and has run no variant's code.

The server has opened no device and knows no seed, so a worker is as untouched as a process of its own would be.
"""

import atexit
import ctypes
import json
import os
import select
import signal
import site
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import psutil

from kernel_ladder.files import content_key
from kernel_ladder.paths import lasting_imports

MOST_SERVERS = 8
SERVE = [sys.executable, "-P", "-m", "kernel_ladder.measure.serve"]
CUDA_ERROR_NOT_INITIALIZED = 3
CHANGING_VARIABLES = ("PYTEST_CURRENT_TEST", "PWD", "OLDPWD")  # No import reads them, so one server does for all.
# What every worker would import as it goes.
USUAL_IMPORTS = ("kernel_ladder.backends.libraries", "elftools.elf.elffile", "filelock", "threadpoolctl")

_servers: dict[str, "Server"] = {}  # the last used last


class Server:
    """It ends once it is retired and its last worker has gone, or with this process."""

    def __init__(self, modules: Sequence[str], environment: Mapping[str, str], output: int) -> None:
        """What it prints as it starts goes to `output`, which is its first worker's."""
        self.link, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(far_end.fileno()), *modules],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[far_end.fileno()],
                env=environment,
                start_new_session=True,
            )
        self.owner, self.workers, self.is_retired = os.getpid(), 0, False

    def end_if_unused(self) -> None:
        if self.is_retired and not self.workers and self.owner == os.getpid():
            with suppress(OSError):
                self.link.shutdown(socket.SHUT_RDWR)
            self.link.close()
            self.process.wait()


class Forked:
    """A worker from a server, with as much of `subprocess.Popen` as `Worker` uses. Making one does not wait."""

    def __init__(
        self, modules: Sequence[str], environment: Mapping[str, str], own: Mapping[str, str], files: Sequence[int]
    ) -> None:
        """`own` are the variables that no import reads. `files` are its output, and the arguments of `serve`."""
        shared = {name: value for name, value in environment.items() if name not in CHANGING_VARIABLES}
        request = json.dumps([str(Path.cwd()), dict(environment.items() - shared.items()) | dict(own)])
        self._server = _server_for(modules, shared, files[0])
        self._server.workers += 1
        self._pid: Future[int] = Future()
        self._status: Future[int] = Future()
        news, far_end = os.pipe()
        with suppress(ConnectionError):
            socket.send_fds(self._server.link, [request.encode()], [far_end, *files])
        os.close(far_end)
        threading.Thread(target=self._listen, args=(news,), daemon=True).start()

    @property
    def pid(self) -> int:
        return self._pid.result()

    def wait(self, timeout: float | None = None) -> int:
        try:
            return self._status.result(timeout)
        except TimeoutError:
            raise subprocess.TimeoutExpired(SERVE, timeout or 0) from None

    def release(self) -> None:
        self._server.workers -= 1
        self._server.end_if_unused()

    def _listen(self, file: int) -> None:
        """A server that could not start stands for its worker. One that ends later takes its workers with it."""
        with open(file, "rb") as news:
            pid, server = news.readline(), self._server.process
            self._pid.set_result(int(pid or server.pid))
            self._status.set_result(int(news.readline() or -signal.SIGKILL) if pid else server.wait())


def server_pids() -> list[int]:
    return [server.process.pid for server in _servers.values()]


@atexit.register
def retire_servers(kept: int = 0) -> None:
    while len(_servers) > kept:
        server = _servers.pop(next(iter(_servers)))
        server.is_retired = True
        server.end_if_unused()


def _server_for(modules: Sequence[str], environment: Mapping[str, str], output: int) -> Server:
    """One that is as a new process would be. Installing a package changes the time of its folder."""
    folders = [Path(name) for name in (*site.getsitepackages(), site.getusersitepackages())]
    installed = [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]
    search = [Path(name).absolute() for name in environment.get("PYTHONPATH", "").split(os.pathsep) if name]
    key = content_key(modules, environment, installed, search, os.getpid(), sorted(os.sched_getaffinity(0)))
    known = _servers.pop(key, None)
    _servers[key] = known if known and known.process.poll() is None else Server(modules, environment, output)
    retire_servers(MOST_SERVERS)
    return _servers[key]


def _serve_forks(link: socket.socket, modules: Sequence[str]) -> NoReturn:
    with lasting_imports():
        from kernel_ladder.measure import serve

        for name in (*USUAL_IMPORTS, *modules):
            with suppress(Exception):  # The worker meets it again, and reports it.
                getattr(import_module(name), "warm_up", lambda: None)()
    can_fork = not _has_started_cuda()
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    workers: dict[int, int] = {}  # by id, the pipe for its news

    def reap() -> None:
        """All that an ended worker had started has become this process's, even if it left the worker's session."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                _kill_children(spared=set(workers))
                if ended[0] in workers:
                    _tell(workers[ended[0]], os.waitstatus_to_exitcode(ended[1]))
                    os.close(workers.pop(ended[0]))

    ctypes.CDLL(None).prctl(serve.PR_SET_CHILD_SUBREAPER, 1)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    deaths, wake_up = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
    while True:
        ready = select.select([link.fileno(), deaths], [], [])[0]
        if deaths in ready:
            os.read(deaths, 4096)
            reap()
        if link.fileno() not in ready:
            continue
        request, files, _, _ = socket.recv_fds(link, 1 << 16, 4)
        if not request:
            _kill_children(spared=set())
            os._exit(0)
        news, output, *arguments = files
        if pid := os.fork():
            workers[pid] = news
            _tell(news, pid)
            for file in files[1:]:
                os.close(file)
            continue
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.dup2(output, 1)
            os.dup2(output, 2)
            for file in (link.detach(), deaths, wake_up, news, output, *workers.values()):
                os.close(file)
            folder, variables = json.loads(request)
            os.chdir(folder)
            os.environ.update(variables)
            if not can_fork:
                os.execv(sys.executable, [*SERVE, *map(str, arguments)])
            serve.main(*arguments)
        finally:
            os._exit(1)


def _has_started_cuda() -> bool:
    """An import may have, and CUDA does not work in a process that is forked after that."""
    with suppress(OSError):
        driver, context = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD), ctypes.c_void_p()
        return bool(driver.cuCtxGetCurrent(ctypes.byref(context)) != CUDA_ERROR_NOT_INITIALIZED)
    return False


def _kill_children(spared: set[int]) -> None:
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            for process in [child, *child.children(recursive=True)] if child.pid not in spared else ():
                process.kill()


def _tell(pipe: int, number: int) -> None:
    with suppress(BrokenPipeError):
        os.write(pipe, b"%d\n" % number)


if __name__ == "__main__":
    _serve_forks(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
