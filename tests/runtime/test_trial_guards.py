"""What goes round the shadow is refused by the kernel, and is never the program's fault."""

import sys
import tempfile
from pathlib import Path
from textwrap import dedent

import pytest
from support.folders import snapshot

if sys.platform != "linux":
    pytest.skip("tests Landlock", allow_module_level=True)

from miscast.runtime.trial import landlock, seatbelt

pytestmark = pytest.mark.skipif(landlock.version() < landlock.TRUNCATION_VERSION, reason="needs Linux 6.2")

TRIAL = ("run", "--max-batches", "1")
HEADER = "import ctypes, os, posix, subprocess, sys\nlibc = ctypes.CDLL(None); best = os.path.abspath('best.pt')\n"
ESCAPES = [
    "libc.fopen(best.encode(), b'w'); libc.fopen(b'best.pt', b'w')",
    "libc.truncate(best.encode(), 0); libc.unlink(best.encode()); libc.rename(best.encode(), best.encode() + b'2')",
    "libc.mkdir(best.encode() + b'.d', 0o777); libc.symlink(b'x', best.encode() + b'.link')",
    "libc.system(f'rm {best}; echo half > {best}'.encode())",
    "os.environ['TARGET'] = best; os.system('echo half > $TARGET; rm $TARGET')",
    "subprocess.run([sys.executable, '-S', '-c', f'open({best!r}, \"w\")'], env={})",
]


@pytest.mark.parametrize("escape", ESCAPES)
def test_the_kernel_refuses_what_escapes(bare_miscast, write, tmp_path, escape):
    write("best.pt", "trained")
    write("main.py", HEADER + escape)
    before = snapshot(tmp_path)
    assert bare_miscast(*TRIAL, "main.py").status == 0
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("path", ["best", "'best.pt'", "(os.mkdir('new'), os.path.abspath('new/best.pt'))[1]"])
def test_a_refused_write_is_unchecked_and_names_its_path(bare_miscast, write, path):
    write("best.pt", "trained")
    write("main.py", f"{HEADER}posix.open({path}, os.O_RDWR | os.O_CREAT)")
    outcome = bare_miscast(*TRIAL, "main.py")
    [gap] = outcome.report["unchecked"]
    assert (outcome.status, outcome.report["outcome"], gap["location"]["line"]) == (0, "stopped", 3)
    assert "best.pt" in gap["message"] and "Traceback" not in outcome.stderr


@pytest.mark.parametrize("error", ["open('absent/x', 'w')", "posix.open(best + '.d/x', os.O_WRONLY)", "open('x')"])
def test_a_file_error_of_the_programs_own_is_not_excused(bare_miscast, write, error):
    write("main.py", HEADER + error)
    outcome = bare_miscast(*TRIAL, "main.py")
    assert (outcome.status, outcome.report["outcome"], outcome.report["unchecked"]) == (1, "failed", [])


# A set of rules that does not name moves between folders forbids them all, as Landlock does before Linux 5.19.
FIRST_LANDLOCK = "from miscast.runtime.trial import landlock; landlock._restrict((1 << 6).to_bytes(8, 'little'), {})\n"


def test_files_move_between_folders_where_landlock_forbids_that(bare_miscast, write, tmp_path):
    program = """
        open('out/best.pt', 'a').write('!')
        os.makedirs('runs/tmp/step'); open('runs/tmp/step/new.pt', 'w').write('new')
        os.symlink('step', 'runs/tmp/last')
        os.rename('runs/tmp', 'out/done'); os.replace('out/best.pt', 'runs/old.pt'); os.link('runs/old.pt', 'copy.pt')
        print(open('out/done/last/new.pt').read(), open('copy.pt').read(), os.listdir('runs'), os.listdir('out'))
        posix.rename('runs/old.pt', 'out/natively.pt')
    """
    write("out/best.pt", "trained")
    write("main.py", HEADER + FIRST_LANDLOCK + dedent(program))
    before = snapshot(tmp_path)
    outcome = bare_miscast(*TRIAL, "main.py")
    assert outcome.stdout == "new trained! ['old.pt'] ['done']\n", outcome.stderr
    [gap] = outcome.report["unchecked"]
    assert (outcome.status, snapshot(tmp_path)) == (0, before) and "between folders" in gap["message"]


def test_data_in_shared_memory_is_safe_and_loader_workers_run(miscast, write):
    program = """
        import ctypes, sys, torch
        print(len(list(torch.utils.data.DataLoader(torch.ones(4), num_workers=1, multiprocessing_context="fork"))))
        torch.save(torch.ones(1), sys.argv[1]); print(torch.load(sys.argv[1]))
        if sys.argv[2:]: ctypes.CDLL(None).unlink(sys.argv[1].encode())
    """
    write("main.py", program)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (data := Path(folder, "features.pt")).write_text("all")
        outcome = miscast("run", "--max-batches", "2", "main.py", data)
        assert (outcome.stdout, data.read_text()) == ("2\ntensor([1.])\n", "all")
        outcome = miscast("run", "--max-batches", "2", "main.py", data, "natively")
        assert data.exists() or "could not guard the files in /dev/shm" in outcome.stderr


def test_a_command_that_needs_the_network_is_unchecked(bare_miscast, write):
    write("upload", "#!/bin/sh\nexit 1").chmod(0o755)
    write("main.py", HEADER + "subprocess.run(['./upload', 'best.pt', 'no://bucket/secret'], check=True)")
    outcome = bare_miscast(*TRIAL, "main.py")
    assert (outcome.status, outcome.report["outcome"]) == (0, "stopped")
    assert "`upload` had no network" in outcome.stderr and "secret" not in str(outcome.report)


@pytest.mark.parametrize("flags", [(), ("--allow-uploads",)])
def test_a_program_that_can_go_round_the_network_guard_is_not_started(bare_miscast, write, tmp_path, flags):
    """These reach a daemon, or a connection that is already open, through a socket file."""
    for name in ("scp", "ssh", "docker"):
        write(f"bin/{name}", f"#!/bin/sh\necho {name}").chmod(0o755)
    write("sync.sh", "ssh store true; docker push model")
    program = """
        os.environ['PATH'] = os.path.abspath('bin') + ':' + os.environ['PATH']
        subprocess.run(['sh', 'sync.sh'])
        os.system('scp best.pt store:')
        subprocess.run([os.path.abspath('bin/scp'), 'best.pt', 'store:'], check=True)
    """
    write("main.py", HEADER + dedent(program))
    outcome = bare_miscast(*TRIAL, *flags, "main.py")
    assert outcome.stdout.split() == (["ssh", "docker", "scp", "scp"] if flags else [])
    assert (outcome.status, "`scp` had no network" in outcome.stderr) == (0, not flags)


def test_a_file_name_is_not_taken_for_a_network_command(bare_miscast, write):
    write("wav.scp", "a")
    write("main.py", HEADER + "os.system('cp wav.scp aws')")
    assert bare_miscast(*TRIAL, "main.py").report["unchecked"] == []


def test_a_path_stays_text_in_the_profile_for_macos():
    assert seatbelt.profile(['/a") (allow \\']).endswith('(allow file-write* (subpath "/a\\") (allow \\\\"))')
