"""In a trial the program sees its files as under python, and the real ones never change."""

import os
import shutil

import pytest
from support.commands import TESTS, python
from support.folders import snapshot

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there are no trials on Windows")

TRIAL = ("run", "--max-batches", "1")
HEADER = "import glob, io, os, pickle, shutil, subprocess, sys, tarfile, tempfile\nfrom pathlib import Path\n"
HEADER += "here = os.getcwd()\nbest = here + '/out/best.pt'\n"
SHOW = "\nprint({str(p): p.is_file() and p.read_bytes()[:9] for p in sorted(Path(here).rglob('*'))}, os.getcwd())"
CHANGES = [
    "open('out/best.pt', 'w').write('half')",
    "open(best, 'a').write('more'); print(open('latest').name, oct(os.stat(best).st_mode))",
    "open('latest', 'r+').write('ha')",
    "os.truncate(best, 1)",
    "os.close(os.open(best.encode(), os.O_WRONLY | os.O_TRUNC))",
    "io.FileIO(best, 'w').write(b'raw'); print(isinstance(open(best, 'rb').raw, io.FileIO))",
    "Path('tmp').write_text('half'); os.replace('tmp', best)",
    "handle, name = tempfile.mkstemp(); os.write(handle, b'half'); shutil.move(name, best)",
    "with tempfile.NamedTemporaryFile(dir=here + '/out') as file: print(os.path.exists(file.name))",
    "with tempfile.TemporaryDirectory() as name: shutil.move('out', name); print(os.listdir(name + '/out/empty'))",
    "os.remove('latest'); os.symlink(best, 'latest'); print(os.readlink('latest'), os.path.realpath('latest'))",
    "os.link(best, 'second'); print(os.path.samefile(best, 'second'))",
    "os.chmod(best, 0o600); os.utime(best, (1, 1)); print(os.stat(best).st_mode, os.path.getmtime(best))",
    "shutil.copytree('out', here + '/copy'); shutil.rmtree('out')",
    "shutil.move('out', 'old'); open('old/best.pt', 'w').close(); shutil.rmtree('old')",
    "os.chdir('out'); os.remove('best.pt'); os.rmdir('empty'); print(os.path.abspath('x'), glob.glob('../*.py'))",
    "os.makedirs('runs/1'); os.chdir('runs/1'); open('../log', 'w').write('x')",
    "with tarfile.open(tempfile.mkdtemp() + '/t', 'w') as tar: tar.add('out')\n"
    "tarfile.open(tar.name).extractall('new')",
    "Path('made.py').write_text('value = 3'); sys.dont_write_bytecode = True; import made; print(made.__file__)",
    "try: open('absent/file', 'w')\nexcept OSError as error: print(error)",
    "print(pickle.loads(pickle.dumps([open, os.listdir])) == [open, os.listdir])",
    "subprocess.run([sys.executable, '-c', f'open({best!r}, \"w\")'], check=True, env={})",
    "Path('c.py').write_text('print(__file__)'); subprocess.run([sys.executable, 'c.py'], check=True)",
    "Path('c.py').write_text('print(__file__)'); subprocess.run([sys.executable, '-Bm', 'c'], check=True)",
    "print(os.system('rm -rf out && mkdir out && echo new > out/first'), os.system('exit 3'))",
    "open('new', 'w').write('half'); os.system('cp new out/best.pt; echo more >> latest')",
    "os.system(f'mkdir -p {here}/a/b && cp {best} \"{here}/a/b/c d\" && rm {best}')",
    "subprocess.run(['mv', best, here + '/moved'], check=True)",
    "subprocess.run(['touch', 'made'], cwd='out/empty', check=True)",
    "print(subprocess.check_output('find out -type f', shell=True))",
    "Path('go.sh').write_text('echo half > out/best.pt'); subprocess.run(['sh', 'go.sh'], check=True)",
    "os.system(f'find {here}/out -type f > list; grep -c {best} list; pwd; realpath out; find out | wc -l')",
    "open('out/new', 'w').close(); print(sorted(subprocess.check_output(['find', 'out', '-type', 'f']).split()))",
    "subprocess.run(['sed', '-i', 's/t/T/', best]); subprocess.run(['dd', 'if=' + best, f'of={here}/copy'])",
    "os.system(f'{sys.executable} -c \"import sys; print(sys.argv)\" {best} > {here}/log; cat log')",
    "os.environ['OUT'] = here + '/out'\n"
    "subprocess.run(['sh'], input=b'echo half > out/best.pt; touch main.py; cat $OUT/best.pt')",
    "os.system('wc -c wav.scp 2>&1; cd out && ls && rm best.pt && ls')",
    "try: subprocess.run(['ls'], cwd='absent')\nexcept OSError as error: print(error)",
    "try: subprocess.run(['absent/../tool'])\nexcept OSError as error: print(error, os.system('absent/../tool'))",
    "import ctypes; libc = ctypes.CDLL(None); print(libc.mkdir(b'out/empty/native', 0o777))",
]


@pytest.fixture
def project(write, tmp_path):
    write("out/best.pt", "trained").chmod(0o640)
    (tmp_path / "out" / "empty").mkdir()
    (tmp_path / "latest").symlink_to("out/best.pt")
    return tmp_path


@pytest.mark.parametrize("change", CHANGES)
def test_the_program_sees_its_changes_and_nobody_else_does(bare_miscast, write, project, change):
    write("main.py", HEADER + change + SHOW)
    before = snapshot(project)
    outcome = bare_miscast(*TRIAL, "main.py")
    assert snapshot(project) == before
    assert (outcome.status, outcome.stdout) == (0, bare_miscast("run", "main.py").stdout), outcome.stderr


WITHOUT_GUARD = """
import sys
from miscast.cli import main
from miscast.runtime.shadow import tree
from miscast.runtime.trial import landlock, supervisor
landlock.version = lambda: 0
supervisor._READY_ENTRIES, tree.LARGE_FOLDER = eval(sys.argv.pop(1))
sys.exit(main())
"""


@pytest.mark.parametrize("seed", [*range(9), 35, 80, 107])
def test_random_operations_give_pythons_results_with_no_help_from_the_kernel(write, tmp_path, seed):
    for name in ("a/a/a", "a/b", "a/c/b", "b/a", "b/b/c", "c"):
        write(f"project/{name}", name)
    project, program = tmp_path / "project", TESTS / "runtime" / "file_operations.py"
    (project / "link").symlink_to("a")
    (project / "b" / "link").symlink_to(project / "a" / "c")
    before = snapshot(project)
    sizes = [(1000, 2000), (0, 2000), (0, 1)][seed % 3]  # mirrored ahead, on demand, and as folders that are large
    outcome = python("-c", WITHOUT_GUARD, sizes, *TRIAL, program, seed, cwd=project)
    assert snapshot(project) == before
    assert outcome.stdout.splitlines() == python(program, seed, cwd=project).stdout.splitlines(), outcome.stderr
    assert ("no kernel guard" in outcome.stderr) == (os.uname().sysname == "Linux")


def test_what_was_thrown_away_is_listed(bare_miscast, write, project):
    write(
        "main.py", HEADER + "Path('out/new.pt').touch(); Path('gone').touch(); os.remove('gone'); os.remove('latest')"
    )
    outcome = bare_miscast(*TRIAL, "main.py")
    assert outcome.report["discarded_files"] == ["latest", "out/new.pt"]
    assert "thrown away" in outcome.stderr


def test_a_file_that_is_only_opened_or_named_is_no_output(bare_miscast, write, project):
    write("main.py", HEADER + "open(best, 'r+').read(); os.system('cat latest')")
    assert bare_miscast(*TRIAL, "main.py").report["discarded_files"] == []


def test_outputs_are_kept_on_request(bare_miscast, write, tmp_path):
    write("project/main.py", HEADER + "os.mkdir('out'); Path(best).write_text('a'); Path('../log').write_text('b')")
    outcome = bare_miscast(*TRIAL, "--keep-outputs", "../kept", "main.py", cwd=tmp_path / "project")
    kept = tmp_path / "kept"
    assert (outcome.report["kept_in"], os.listdir(tmp_path / "project")) == (str(kept), ["main.py"])
    assert ((kept / "out/best.pt").read_text(), (kept / f"outside{tmp_path}/log").read_text()) == ("a", "b")
    again = bare_miscast(*TRIAL, "--keep-outputs", "../kept", "main.py", cwd=tmp_path / "project")
    assert (again.status, "it is not empty" in again.stderr) == (2, True)


def test_keep_going_with_no_limit_keeps_its_outputs_outside_the_project(bare_miscast, write, project):
    write("main.py", HEADER + "Path(best).write_text('ten hours')")
    before = snapshot(project)
    outcome = bare_miscast("run", "--keep-going", "main.py")
    kept = outcome.report["kept_in"]
    assert (snapshot(project), kept in outcome.stderr) == (before, True)
    with open(f"{kept}/out/best.pt") as file:
        assert file.read() == "ten hours"


def test_each_run_of_fix_starts_from_the_real_files(scripted, write, tmp_path):
    write("main.py", "import os; from faults import check\nos.mkdir('out'); open('out/log', 'w').close(); check('bad')")
    outcome = scripted("fix", "--keep-outputs", "kept", "main.py", fixes={"bad": [("'bad'", "'good'")]})
    assert "+" in outcome.stdout and not (tmp_path / "out").exists()
    assert (tmp_path / "kept/run-2/out/log").exists()


def test_redirected_output_reaches_its_file(bare_miscast, write):
    write("main.py", "print('loss 0.5', file=open('/dev/stdout', 'a'), flush=True)")
    assert bare_miscast(*TRIAL, "main.py").stdout == "loss 0.5\n"


def test_an_ordinary_run_keeps_what_it_writes(bare_miscast, write, project):
    write("main.py", "open('out/best.pt', 'w').write('better')")
    bare_miscast("run", "main.py")
    assert (project / "out/best.pt").read_text() == "better"


def test_only_download_caches_are_written_for_real(bare_miscast, write, tmp_path):
    pytest.importorskip("huggingface_hub")
    names = ["huggingface/hub/model", "torch/hub/weights", "huggingface/datasets/rows", "lab/features"]
    program = f"for name in {names}:\n  path = Path.home() / '.cache' / name\n"
    write("project/main.py", HEADER + program + "  path.parent.mkdir(parents=True, exist_ok=True); path.touch()")
    (home := tmp_path / "home").mkdir()
    unset = dict.fromkeys(("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "KERAS_HOME"), "")
    assert bare_miscast(*TRIAL, "main.py", cwd=tmp_path / "project", env={"HOME": str(home), **unset}).status == 0
    assert {str(path.relative_to(home / ".cache")) for path in home.rglob("*") if path.is_file()} == set(names[:2])


def test_a_cache_that_holds_the_project_is_not_exempt(bare_miscast, write, project):
    write("main.py", HEADER + "os.remove(best)")
    assert bare_miscast(*TRIAL, "main.py", env={"HF_HUB_CACHE": str(project)}).status == 0
    assert (project / "out/best.pt").exists()


def test_a_finding_in_a_file_that_the_program_wrote_has_the_real_path_and_its_text(miscast, write):
    text = "import torch\ntorch.nn.Linear(2, 2).cuda()(torch.ones(2))"
    write("main.py", f"{HEADER}Path('made.py').write_text({text!r}); subprocess.run([sys.executable, 'made.py'])")
    outcome = miscast(*TRIAL, "main.py")
    assert outcome.findings[0]["location"]["file"] == "made.py"
    assert "2 | torch.nn.Linear" in outcome.stderr and "miscast-trial" not in outcome.stderr


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_sees_a_clean_repository(bare_miscast, write, tmp_path):
    program = (
        "Path('log').touch(); print(subprocess.getoutput('git status --short -uno; git rev-parse --show-toplevel'))"
    )
    write("main.py", HEADER + program)
    os.system(f"cd {tmp_path}; git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a")
    assert bare_miscast(*TRIAL, "main.py").stdout == f"{tmp_path}\n"


def test_the_latest_run_is_the_one_that_python_would_choose(bare_miscast, write, tmp_path):
    for name, year in (("runs/a", 3), ("runs/b", 1), ("runs/c", 2), ("runs", 1)):
        write(f"{name}/log", "old")
        os.utime(tmp_path / name, (year * 3e7, year * 3e7))
    program = "open('runs/b/log', 'w').close(); open('runs/c/new', 'w').close(); os.system('ls -t runs')\n"
    write(
        "main.py", HEADER + program + "print([(os.path.getmtime(p), os.path.getctime(p)) for p in ('runs', 'runs/a')])"
    )
    assert bare_miscast(*TRIAL, "main.py").stdout == bare_miscast("run", "main.py").stdout


def test_a_childs_traceback_is_pythons(bare_miscast, write):
    write("child.py", "1 / 0")
    write("main.py", HEADER + "subprocess.run([sys.executable, 'child.py'], stderr=subprocess.STDOUT)")
    assert bare_miscast(*TRIAL, "main.py").stdout == bare_miscast("run", "main.py").stdout
