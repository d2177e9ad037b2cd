"""The calls that the keeper answers. Every address here is that of a socket which the test or its program has made."""

import os
import select
import shutil
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from textwrap import dedent

import pytest

if sys.platform != "linux":
    pytest.skip("tests seccomp", allow_module_level=True)

from miscast.runtime.trial.gate import waiting

HEADER = """
import ctypes, os, posix, socket, subprocess, sys
libc = ctypes.CDLL(None, use_errno=True)
TCP, UDP = (("127.0.0.1", int(os.environ[name])) for name in ("TCP", "UDP"))
FILE = os.environ["FILE"]
def attempt(call, *args):
    try:
        call(*args)
    except OSError as error:
        return print(type(error).__name__)
    print("ok")
def natively(host, port):
    sock, address = socket.socket(), b"\\2\\0" + port.to_bytes(2, "big") + socket.inet_aton(host) + bytes(8)
    if libc.connect(sock.fileno(), address, 16):
        raise OSError(ctypes.get_errno(), "")
def datagrams():
    return socket.socket(type=socket.SOCK_DGRAM)
"""
REFUSED = "was refused, since a trial cannot tell what it would send; `--allow-uploads` lets it out"


class Strangers:
    """Servers that are no part of the trial."""

    def __init__(self, folder):
        self.tcp, self.udp = socket.create_server(("127.0.0.1", 0)), socket.socket(type=socket.SOCK_DGRAM)
        self.udp.bind(("127.0.0.1", 0))
        self.file = socket.create_server(f"{folder}/daemon", family=socket.AF_UNIX)
        self.all = [self.tcp, self.udp, self.file]
        self.address = f"127.0.0.1:{self.tcp.getsockname()[1]}"

    def reached(self):
        return select.select(self.all, [], [], 0)[0]


@pytest.fixture
def strangers():
    with tempfile.TemporaryDirectory() as folder:
        yield (strangers := Strangers(folder))
        for each in strangers.all:
            each.close()


@pytest.fixture
def trial(bare_miscast, write, strangers):
    def trial(program, *options, needs=None):
        if needs and not find_spec(needs):
            pytest.skip(f"{needs} is not installed")
        write("main.py", HEADER + dedent(program))
        ports = {"TCP": str(strangers.tcp.getsockname()[1]), "UDP": str(strangers.udp.getsockname()[1])}
        env = {**ports, "FILE": strangers.file.getsockname()}
        outcome = bare_miscast("run", "--max-batches", "1", *options, "main.py", env=env)
        outcome.gaps = [entry["message"] for entry in outcome.report["unchecked"]]
        if any("seccomp" in gap for gap in outcome.gaps):
            pytest.skip("this system has no seccomp notification")
        return outcome

    return trial


TO_STRANGERS = """
    attempt(socket.create_connection, TCP)
    attempt(natively, *TCP)
    attempt(socket.socket(socket.AF_UNIX).connect, FILE)
    attempt(datagrams().sendto, b"loss", UDP)
    attempt(datagrams().sendmsg, [b"loss"], [], 0, UDP)
    sock = datagrams()
    sock.connect(UDP)
    attempt(sock.send, b"loss")
"""


def test_nothing_reaches_a_stranger_and_the_program_goes_on(trial, strangers):
    outcome = trial(TO_STRANGERS)
    errors = ["ConnectionWithheld", "PermissionError", *["ConnectionWithheld"] * 4]
    assert (outcome.stdout.split(), strangers.reached(), outcome.status) == (errors, [], 0)
    assert outcome.gaps[0] == f"a connection to {strangers.address} {REFUSED}"
    assert outcome.report["unchecked"][0]["location"]["file"].endswith("main.py")
    assert outcome.gaps[1].startswith("a connection of `") and strangers.file.getsockname() in outcome.gaps[2]


def test_allowing_uploads_lifts_that(trial, strangers):
    outcome = trial(TO_STRANGERS, "--allow-uploads")
    assert (outcome.stdout.split(), strangers.reached(), outcome.gaps) == (["ok"] * 6, strangers.all, [])


def test_the_trials_own_processes_reach_each_other(trial):
    program = """
        import multiprocessing
        for host in ("127.0.0.1", ""):
            server = socket.create_server((host, 0))
            attempt(socket.create_connection, ("127.0.0.1", port := server.getsockname()[1]))
            attempt(natively, "127.0.0.1", port)
        code = f"import socket; socket.create_connection(('127.0.0.1', {port}))"
        attempt(lambda: subprocess.run([sys.executable, "-S", "-c", code], check=True))
        for name in (f"\\0miscast-{os.getpid()}", "here.sock"):
            server = socket.create_server(name, family=socket.AF_UNIX)
            attempt(socket.socket(socket.AF_UNIX).connect, name)
        (inbox := datagrams()).bind(("127.0.0.1", 0))
        attempt(datagrams().sendto, b"loss", inbox.getsockname())
        attempt(datagrams().connect, UDP)  # to learn the local address
        with multiprocessing.get_context("fork").Manager() as manager:
            print(manager.list(["ok"])[0])
        (silent := socket.socket()).bind(("127.0.0.1", 0))
        attempt(socket.create_connection, silent.getsockname())
    """
    outcome = trial(program)
    assert (outcome.stdout.split(), outcome.gaps) == (["ok"] * 10 + ["ConnectionRefusedError"], []), outcome.stderr


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_another_program_is_held_however_it_is_started(trial, strangers):
    lines = "true 3<>/dev/tcp/127.0.0.1/{TCP[1]}; echo loss >/dev/udp/127.0.0.1/{UDP[1]}"
    outcome = trial(f"libc.system(f'bash -c \"{lines}\"'.encode())")
    peers = strangers.address, f"127.0.0.1:{strangers.udp.getsockname()[1]}"
    assert (strangers.reached(), outcome.gaps) == ([], [f"a connection of `bash` to {at} {REFUSED}" for at in peers])


def test_a_program_that_can_do_without_its_server_goes_on(trial):
    outcome = trial("try: socket.create_connection(TCP)\nexcept ConnectionError: print('trained')")
    assert (outcome.stdout, outcome.report["outcome"]) == ("trained\n", "finished")


def test_a_refusal_that_another_process_passes_on_is_no_refused_write(trial):
    program = """
        import traceback
        try:
            socket.create_connection(TCP)
        except OSError:
            copy = "Permission denied in a worker:\\n" + traceback.format_exc()
        raise OSError(copy)
    """
    assert [gap.endswith(REFUSED) for gap in trial(program).gaps] == [True]


def test_a_stranger_gets_nothing_from_a_server_of_the_trial(trial, strangers, tmp_path):
    visited = tmp_path / "visited"
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    program = f"""
        import http.client, threading
        server = socket.create_server({address})
        def serve():
            try: server.accept()[0].sendall(b"loss")
            except ConnectionAbortedError: serve()
        threading.Thread(target=serve).start()
        http.client.HTTPConnection(*TCP).connect()  # which invites the visitor
        while not os.path.exists({str(visited)!r}):
            threading.Event().wait(0.01)
        print(socket.create_connection({address}).recv(9).decode())
    """

    def visit():
        strangers.tcp.settimeout(30)
        try:
            with strangers.tcp.accept()[0], socket.create_connection(address, timeout=30) as visitor:
                return visitor.recv(9)
        finally:
            visited.touch()

    with ThreadPoolExecutor() as pool:
        got, outcome = pool.submit(visit), trial(program)
    assert (got.result(), outcome.stdout) == (b"", "loss\n"), outcome.stderr
    assert [f"port {address[1]} was closed" in gap for gap in outcome.gaps] == [True]


@pytest.mark.parametrize(
    ("client", "program"),
    [
        ("asyncio", "import asyncio; asyncio.run(asyncio.open_connection(*TCP))"),
        ("grpc", "import grpc; grpc.insecure_channel('%s:%d' % TCP).unary_unary('/a/b')(b'', timeout=5)"),
    ],
)
def test_a_source_that_cannot_be_judged_stops_the_trial_and_is_no_fault(trial, strangers, client, program):
    outcome = trial(program, needs=client)
    assert (strangers.reached(), outcome.status, outcome.report["outcome"]) == ([], 0, "stopped"), outcome.stderr
    assert outcome.gaps[0].endswith(REFUSED) and "Traceback" not in outcome.stderr


@pytest.mark.parametrize("error", ["1 / 0", "s = socket.socket(); s.bind((TCP[0], 0)); natively(*s.getsockname())"])
def test_a_later_error_of_the_programs_own_is_not_excused(trial, error):
    outcome = trial(f"attempt(socket.create_connection, TCP)\n{error}")
    assert (outcome.status, outcome.report["outcome"]) == (1, "failed")


def test_a_judged_client_connects_and_leaves_no_pass_behind(trial, strangers):
    outcome = trial("import http.client\nattempt(http.client.HTTPConnection(*TCP).connect)\nattempt(natively, *TCP)")
    assert (outcome.stdout.split(), strangers.reached()) == (["ok", "PermissionError"], [strangers.tcp])


def test_a_program_is_stopped_only_if_it_does_nothing_but_retry(monkeypatch, tmp_path):
    def verdicts(cpu_share):
        watch = waiting.Waiting(str(tmp_path))
        for second in range(0, 25, 5):
            monkeypatch.setattr(waiting.time, "monotonic", lambda now=second: now)
            monkeypatch.setattr(waiting, "_now", lambda now=second: waiting._Since(now, now * cpu_share, 0))
            yield watch.is_in_vain("store")

    assert list(verdicts(0.001)) == [False, False, False, True, False]
    assert not any(verdicts(0.5))


def test_native_code_changes_no_real_files_mode_owner_or_times(trial, write):
    program = """
        best = os.path.abspath("best.pt")
        attempt(posix.chmod, best, 0o600)
        attempt(posix.utime, "best.pt", (0, 0))  # through its stand-in
        attempt(posix.chown, best, os.getuid(), os.getgid())
        attempt(os.fchmod, os.open(best, os.O_RDONLY), 0o600)
        attempt(lambda: posix.utime("best.pt", (0, 0), dir_fd=posix.open(os.path.dirname(best), os.O_RDONLY)))
        attempt(os.chmod, best, 0o600)
        attempt(posix.utime, "best.pt", (0, 0))  # now the shadow's own
    """
    best = write("best.pt", "trained")
    before = best.stat()
    outcome = trial(program, "--allow-uploads")
    assert outcome.stdout.split() == ["PermissionError"] * 5 + ["ok"] * 2, outcome.stderr
    assert best.stat().st_ctime_ns == before.st_ctime_ns
    assert outcome.gaps == [f"the trial refused a change to the mode, owner or times of {best}"]


def test_what_native_code_writes_by_an_absolute_path_goes_to_the_shadow(trial, write, tmp_path):
    program = """
        libc.fopen.restype = ctypes.c_void_p
        for name, mode in (("data/index", b"w"), ("log", b"a"), ("best.pt", b"w")):
            file = ctypes.c_void_p(libc.fopen(os.path.abspath(name).encode(), mode))
            libc.fputs(b"new", file); libc.fclose(file)
            print(open(name).read())
        attempt(posix.open, os.path.abspath("absent/index"), os.O_WRONLY | os.O_CREAT)
    """
    files = [write(name, "old") for name in ("data/rows", "log", "best.pt")]
    outcome = trial(program)
    assert outcome.stdout.split() == ["new", "oldnew", "new", "FileNotFoundError"], outcome.stderr
    assert [file.read_text() for file in files] == ["old"] * 3 and os.listdir(tmp_path / "data") == ["rows"]
    assert [str(files[2]) in gap for gap in outcome.gaps] == [True]
    assert len(outcome.report["discarded_files"]) == 3


def test_without_the_gate_the_report_says_so(bare_miscast, write):
    """A process can have one listener only, so a trial inside a trial has none of its own."""
    write("inner.py", "print('trained')")
    inner = "'-m', 'miscast', 'run', '--max-batches', '1', 'inner.py'"
    write("main.py", f"import subprocess, sys; subprocess.run([sys.executable, {inner}])")
    outcome = bare_miscast("run", "--max-batches", "1", "main.py")
    assert outcome.stdout == "trained\n" and "(seccomp notification)" in outcome.stderr
