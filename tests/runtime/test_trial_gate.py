"""The calls that the keeper answers. Every address here is that of a socket which the test or its program has made."""

import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from ast import literal_eval
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from textwrap import dedent

import psutil
import pytest
from support.commands import ForkServer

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
def packed(host, port):
    return b"\\2\\0" + port.to_bytes(2, "big") + socket.inet_aton(host) + bytes(8)
def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result
def natively(host, port, sock=None):
    sock = sock or socket.socket()
    checked(libc.connect(sock.fileno(), packed(host, port), 16))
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


@pytest.fixture(scope="module")
def system(request, bare_server):
    """A test's parameter may name a module of `support` that takes a feature away."""
    if name := getattr(request, "param", None):
        with closing(ForkServer([f"support.{name}"])) as server:
            yield server
    else:
        yield bare_server


CONTAINERS = ["container", "container_without_unix_diag"]
in_containers = pytest.mark.parametrize("system", CONTAINERS, indirect=True)
everywhere = pytest.mark.parametrize("system", [None, *CONTAINERS], indirect=True)


@pytest.fixture
def trial(system, write, strangers, tmp_path):
    bare_miscast = partial(system, cwd=tmp_path)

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


NATIVE_DATAGRAMS = """
    import struct
    def connected():
        natively(*UDP, sock := datagrams())
        os.write(sock.fileno(), b"loss")
    def addressed(send, *rest):
        name, data, sock = ctypes.create_string_buffer(packed(*UDP)), ctypes.create_string_buffer(b"loss"), datagrams()
        parts = ctypes.create_string_buffer(struct.pack("PN", ctypes.addressof(data), 4))
        header = struct.pack("PIPN32x", ctypes.addressof(name), 16, ctypes.addressof(parts), 1)
        checked(send(sock.fileno(), ctypes.create_string_buffer(header), *rest))
    def handed_on():
        (sock := datagrams()).connect(UDP)
        os.write(sock.fileno(), b"loss")
    class Client(socket.socket): pass
    def by_a_subclass():
        (sock := Client(type=socket.SOCK_DGRAM)).connect_ex(UDP)
        sock.send(b"loss")
    socket.getaddrinfo(None, UDP[1])  # which leaves its traces on the stack
    attempt(connected)
    attempt(addressed, libc.sendmsg, 0)
    attempt(addressed, libc.sendmmsg, 1, 0)
    attempt(handed_on)
    attempt(by_a_subclass)
"""


def test_no_datagram_leaves_by_native_code(trial, strangers):
    outcome = trial(NATIVE_DATAGRAMS)
    errors = [*["PermissionError"] * 3, "BrokenPipeError", "ConnectionWithheld"]
    assert (outcome.stdout.split(), strangers.reached()) == (errors, []), outcome.stderr
    assert trial(NATIVE_DATAGRAMS, "--allow-uploads").stdout.split() == ["ok"] * 5
    assert [strangers.udp.recv(9, socket.MSG_DONTWAIT) for _ in range(5)] == [b"loss"] * 5


def test_no_datagram_reaches_a_stranger_who_takes_the_port_later(trial, strangers):
    program = """
        import http.client
        (python := datagrams()).connect(UDP)
        attempt(python.send, b"to nobody")
        python.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)  # which clears the news that nobody was there
        attempt(natively, *UDP, native := datagrams())
        (invitation := http.client.HTTPConnection(*TCP)).connect()
        invitation.sock.recv(1)
        attempt(os.write, native.fileno(), b"loss")
        attempt(os.write, python.fileno(), b"loss")
        attempt(python.send, b"loss")
    """

    class Absent:
        getsockname = partial(tuple, strangers.udp.getsockname())

    def come_late():
        with strangers.tcp.accept()[0]:
            late.bind(Absent.getsockname())

    strangers.udp.close()
    strangers.udp = Absent
    strangers.tcp.settimeout(30)
    with ThreadPoolExecutor() as pool, socket.socket(type=socket.SOCK_DGRAM) as late:
        came, outcome = pool.submit(come_late), trial(program)
        assert (came.result(), select.select([late], [], [], 0)[0]) == (None, [])
    assert outcome.stdout.split() == ["ok", "PermissionError", "OSError", "BrokenPipeError", "ConnectionWithheld"]


def test_a_datagram_client_may_come_before_the_trials_own_server(trial):
    program = """
        with datagrams() as free:
            free.bind(("127.0.0.1", 0))
            address = free.getsockname()
        (client := datagrams()).connect(address)
        attempt(natively, *address, datagrams())
        (server := datagrams()).bind(address)
        client.send(b"loss")
        server.sendto(*server.recvfrom(9))
        print(client.recv(9).decode())
    """
    outcome = trial(program)
    assert (outcome.stdout.split(), outcome.gaps) == (["PermissionError", "loss"], []), outcome.stderr


def test_native_code_that_cannot_do_without_a_silent_port_is_no_fault(trial):
    program = """
        with datagrams() as free:
            free.bind(("127.0.0.1", 0))
            address = free.getsockname()
        if libc.connect((sock := datagrams()).fileno(), packed(*address), 16):
            raise RuntimeError("cannot connect")
    """
    outcome = trial(program)
    assert (outcome.report["outcome"], [gap.endswith(REFUSED) for gap in outcome.gaps]) == ("stopped", [True])


def test_the_resolver_may_rank_addresses_by_connecting_to_them(trial, strangers):
    program = """
        import threading
        def look_up():
            print([each[4] for each in socket.getaddrinfo(None, UDP[1])])
        look_up()
        threading.Thread(target=look_up).start()
    """
    outcome, found = trial(program), socket.getaddrinfo(None, strangers.udp.getsockname()[1])
    assert (outcome.stdout, outcome.gaps) == (f"{[each[4] for each in found]}\n" * 2, [])


@everywhere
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


@pytest.mark.parametrize("accept", ["server.accept()[0].detach()", "checked(libc.accept(server.fileno(), None, None))"])
@pytest.mark.parametrize("family", ["AF_INET", "AF_UNIX"])
def test_a_stranger_gets_nothing_from_a_server_of_the_trial(trial, strangers, tmp_path, family, accept):
    visited = tmp_path / "visited"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
        address = free.getsockname() if family == "AF_INET" else f"\0miscast-{os.getpid()}-{port}"
    program = f"""
        import http.client, threading, time
        server = socket.create_server({address!r}, family=socket.{family})
        def serve():
            try: os.write({accept}, b"loss")
            except ConnectionAbortedError: serve()
        threading.Thread(target=serve, daemon=True).start()
        time.sleep(0.1)  # so that it waits already
        http.client.HTTPConnection(*TCP).connect()  # which invites the visitor
        while not os.path.exists({str(visited)!r}):
            time.sleep(0.01)
        (own := socket.socket(socket.{family})).connect({address!r})
        own.settimeout(5)
        print(own.recv(9).decode())
    """

    def visit():
        strangers.tcp.settimeout(30)
        try:
            with strangers.tcp.accept()[0], socket.socket(getattr(socket, family)) as visitor:
                visitor.settimeout(30)
                visitor.connect(address)
                return visitor.recv(9)
        finally:
            visited.touch()

    with ThreadPoolExecutor() as pool:
        got, outcome = pool.submit(visit), trial(program)
    assert (got.result(), outcome.stdout) == (b"", "loss\n"), outcome.stderr
    assert [f"{port} was closed" in gap for gap in outcome.gaps] == [True]


@in_containers
@pytest.mark.parametrize("blocks", [True, False])
@pytest.mark.parametrize("place", ["'127.0.0.1', 0", "'', 0", "'here.sock'", "f'\\0miscast-{os.getpid()}'"])
def test_without_a_copy_of_the_server_a_stranger_stops_the_trial(trial, strangers, place, blocks):
    """Two threads want each client, so one is left waiting when the stranger comes."""
    program = f"""
        import http.client, select, threading
        family = socket.AF_INET if isinstance(place := ({place}), tuple) else socket.AF_UNIX
        (server := socket.create_server(place, family=family)).setblocking({blocks})
        def serve():
            while {blocks} or select.select([server], [], []):
                if (client := libc.accept(server.fileno(), None, None)) >= 0:
                    os.write(client, b"loss")
        def ask():
            (own := socket.socket(family)).connect(server.getsockname())
            print(own.recv(9).decode(), flush=True)
        for _ in range(2):
            threading.Thread(target=serve, daemon=True).start()
        ask()
        (invitation := http.client.HTTPConnection(*TCP)).connect()
        address = f"/proc/{{os.getpid()}}/cwd/{{place}}" if place == "here.sock" else server.getsockname()
        os.write(invitation.sock.fileno(), repr(address).encode())
        invitation.sock.recv(1)
        ask()
    """

    def visit():
        with strangers.tcp.accept()[0] as invitation:
            address = literal_eval(invitation.recv(999).decode())
            visitor = socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX)
            visitor.settimeout(30)
            visitor.connect(("127.0.0.1", address[1]) if isinstance(address, tuple) else address)
        with visitor, suppress(ConnectionResetError):
            return visitor.recv(9)

    strangers.tcp.settimeout(30)
    with ThreadPoolExecutor() as pool:
        got, outcome = pool.submit(visit), trial(program)
    assert (got.result(), outcome.stdout, outcome.report["outcome"]) == (None, "loss\n", "stopped"), outcome.stderr
    assert (outcome.status, ["outside the trial was kept from" in gap for gap in outcome.gaps]) == (0, [True])


@in_containers
def test_without_a_copy_of_the_server_the_trials_own_clients_are_served(trial):
    program = """
        import asyncio, multiprocessing
        from multiprocessing.reduction import DupFd
        async def echo(reader, writer):
            writer.write(await reader.read(9))
            writer.close()
        async def ask(opening):
            reader, writer = await opening
            writer.write(b"1")
            return int(await reader.read(9))
        async def main():
            address = (await asyncio.start_server(echo, "127.0.0.1", 0)).sockets[0].getsockname()
            await asyncio.start_unix_server(echo, "here.sock")
            socket.create_connection(address).close()  # as a probe does
            openings = [asyncio.open_connection(*address) for _ in range(4)]
            openings += [asyncio.open_unix_connection("here.sock") for _ in range(4)]
            print(sum(await asyncio.gather(*map(ask, openings))))
        asyncio.run(main())
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(len([each.detach() for each in pool.map(DupFd, [1] * 20)]))
    """
    outcome = trial(program)
    assert (outcome.stdout.split(), outcome.gaps) == (["8", "20"], []), outcome.stderr


def test_an_accept_that_fails_for_a_stranger_is_no_fault(trial, strangers):
    name = f"\0miscast-{os.getpid()}"
    program = f"""
        import http.client, select
        server = socket.create_server({name!r}, family=socket.AF_UNIX)
        http.client.HTTPConnection(*TCP).connect()
        select.select([server], [], [], 30)
        server.accept()
    """
    strangers.tcp.settimeout(30)
    with ThreadPoolExecutor() as pool, socket.socket(socket.AF_UNIX) as visitor:
        pool.submit(lambda: (strangers.tcp.accept()[0].close(), visitor.connect(name)))
        outcome = trial(program)
    assert (outcome.report["outcome"], ["was closed" in gap for gap in outcome.gaps]) == ("stopped", [True])


@everywhere
def test_an_accept_behaves_as_the_kernels(trial):
    program = """
        import errno, signal, threading
        server = socket.create_server(("127.0.0.1", 0))
        accept = lambda: checked(libc.accept(server.fileno(), None, None))
        client = socket.create_connection(server.getsockname())
        accepted, address = server.accept()
        print(address == client.getsockname(), accepted.get_inheritable(), os.get_blocking(accepted.fileno()))
        client = socket.create_connection(server.getsockname())
        descriptor = libc.accept4(server.fileno(), None, None, socket.SOCK_NONBLOCK)
        print(os.get_inheritable(descriptor), os.get_blocking(descriptor))
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        attempt(accept)
        signal.setitimer(signal.ITIMER_REAL, 0)
        server.setblocking(False)
        attempt(accept)
        server.setblocking(True)
        threading.Timer(0.1, server.shutdown, [socket.SHUT_RDWR]).start()
        attempt(accept)
        for descriptor in (999, 0, (unbound := socket.socket()).fileno()):
            print(libc.accept(descriptor, None, None), errno.errorcode[ctypes.get_errno()])
    """
    expected = "True False True True False InterruptedError BlockingIOError OSError -1 EBADF -1 ENOTSOCK -1 EINVAL"
    assert trial(program).stdout.split() == expected.split()


def test_an_accept_keeps_the_servers_timeout(trial):
    program = """
        import struct
        server = socket.create_server(("127.0.0.1", 0))
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("2l", 0, 50_000))
        attempt(lambda: checked(libc.accept(server.fileno(), None, None)))
    """
    assert trial(program).stdout == "BlockingIOError\n"


@pytest.mark.parametrize(
    ("client", "program"),
    [
        ("socket", "attempt(socket.create_connection, TCP); raise ConnectionError('cannot connect')"),
        ("asyncio", "import asyncio; asyncio.run(asyncio.open_connection(*TCP))"),
        ("grpc", "import grpc; grpc.insecure_channel('%s:%d' % TCP).unary_unary('/a/b')(b'', timeout=5)"),
    ],
)
def test_a_source_that_cannot_be_judged_stops_the_trial_and_is_no_fault(trial, strangers, client, program):
    outcome = trial(program, needs=client)
    assert (strangers.reached(), outcome.status, outcome.report["outcome"]) == ([], 0, "stopped"), outcome.stderr
    assert [gap.endswith(REFUSED) for gap in outcome.gaps] == [True] and "Traceback" not in outcome.stderr
    assert outcome.report["unchecked"][0]["location"]["file"].endswith("main.py")


def test_a_check_that_was_stopped_before_its_first_step_gives_no_all_clear(trial):
    outcome = trial("socket.create_connection(TCP)", "--card", "l4")
    assert "the rest was not checked" in outcome.stderr and "No error found" not in outcome.stderr


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_refused_command_is_listed_once(trial, strangers):
    outcome = trial("subprocess.run(['curl', '-q', '--noproxy', '*', 'http://%s:%d' % TCP], check=True)")
    assert (strangers.reached(), [gap.split()[0] for gap in outcome.gaps]) == ([], ["`curl`"])


@pytest.mark.parametrize("error", ["1 / 0", "s = socket.socket(); s.bind((TCP[0], 0)); natively(*s.getsockname())"])
def test_a_later_error_of_the_programs_own_is_not_excused(trial, error):
    outcome = trial(f"attempt(socket.create_connection, TCP)\n{error}")
    assert (outcome.status, outcome.report["outcome"]) == (1, "failed")
    assert "may be the cause" not in outcome.stderr


def test_a_refusal_may_be_the_cause_of_an_exit_that_gives_none(trial):
    assert "refused may be the cause" in trial("attempt(socket.create_connection, TCP)\nsys.exit(1)").stderr


def test_a_judged_client_connects_and_leaves_no_pass_behind(trial, strangers):
    outcome = trial("import http.client\nattempt(http.client.HTTPConnection(*TCP).connect)\nattempt(natively, *TCP)")
    assert (outcome.stdout.split(), strangers.reached()) == (["ok", "PermissionError"], [strangers.tcp])


def test_a_program_is_stopped_only_if_it_does_nothing_but_retry(monkeypatch, tmp_path):
    def verdicts(cpu_share, sleeps=False):
        watch = waiting.Waiting(str(tmp_path))
        monkeypatch.setattr(waiting, "_sleeps", lambda _: sleeps)
        for second in range(0, 200, 5):
            monkeypatch.setattr(waiting.time, "monotonic", lambda now=second: now)
            monkeypatch.setattr(waiting, "_now", lambda now=second: waiting._Since(now, now * cpu_share, 0))
            if watch.is_in_vain("store", 1):
                return second
        return None

    assert (verdicts(0.001), verdicts(0.001, sleeps=True), verdicts(0.5)) == (15, 120, None)


@pytest.mark.parametrize(("wait", "sleeps"), [("time.sleep(60)", True), ("sys.stdin.read()", False)])
def test_a_sleep_is_told_from_a_wait_and_from_the_pause_between_tries(wait, sleeps):
    command = [sys.executable, "-S", "-c", f"import sys, time; print(flush=True); {wait}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        time.sleep(0.2)
        others = {each.pid for each in psutil.Process().children(recursive=True)} - {child.pid}
        seen = waiting._sleeps(others), waiting._sleeps({*others, child.pid})
        child.kill()
    assert seen == (sleeps, False)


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


@pytest.mark.parametrize("system", ["old_landlock"], indirect=True)
def test_native_code_truncates_no_real_file_where_landlock_would_let_it(trial, write):
    program = """
        attempt(posix.truncate, os.path.abspath("best.pt"), 0)
        attempt(posix.truncate, "best.pt", 0)  # through its stand-in
        attempt(os.truncate, "best.pt", 6)
        attempt(posix.truncate, "best.pt", 5)  # now the shadow's own
        print(open("best.pt").read())
    """
    best = write("best.pt", "trained")
    outcome = trial(program)
    assert (outcome.stdout.split(), best.read_text()) == (["PermissionError"] * 2 + ["ok", "ok", "train"], "trained")
    assert f"the trial refused a change to the size of {best}" in outcome.gaps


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
