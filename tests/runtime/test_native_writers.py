"""Libraries that write from native code: each overwrites a file by its absolute path, and reads back what it wrote."""

import os
from importlib.util import find_spec

import pytest
from support.commands import python
from support.folders import snapshot

from miscast.runtime.shadow.native_table import FUNCTIONS

pytestmark = pytest.mark.skipif(os.name != "posix", reason="there are no trials on Windows")

HEADER = "import os, pathlib, sys, numpy as np\nn = int(sys.argv[1]); ones = np.ones(n, 'f4')\n"
HEADER += "os.makedirs(folder := sys.argv[2], exist_ok=True); path = folder + '/file'\n"
TABLE = "import pyarrow as pa; table = pa.table({'x': ones, 'part': [0] * n})\n"
ROUND_TRIPS = {
    "torch": "import torch; torch.save(torch.ones(n), pathlib.Path(path)); print(len(torch.load(path)))",
    "torch mmap": "import torch; torch.save(torch.ones(n), path); print(len(torch.load(path, mmap=True)))",
    "torch script": "import torch; torch.jit.save(torch.jit.script(torch.nn.Linear(1, n)), path)\n"
    "print(len(torch.jit.load(path).bias))",
    "torch store": "import torch; store = torch.distributed.FileStore(path, 2); store.set('n', str(n))\n"
    "print(int(store.get('n')))",
    "torch profile": "import torch\nwith torch.profiler.profile() as run: torch.ones(n)\n"
    "run.export_chrome_trace(path); print(n * ('aten::ones' in open(path).read()))",
    "safetensors": "import safetensors.numpy as s; s.save_file({'w': ones}, path); print(len(s.load_file(path)['w']))",
    "safetensors torch": "import safetensors.torch as s, torch; s.save_file({'w': torch.ones(n)}, path)\n"
    "print(len(s.load_file(path, 'cuda')['w']))",
    "numpy": "np.save(path, ones); kept = np.load(path + '.npy', mmap_mode='r+'); kept += 1; ones.tofile(path)\n"
    "print(len(np.fromfile(path, 'f4')))",
    "h5py": "import h5py\nwith h5py.File(path, 'a') as file: file[str(n)] = ones\nprint(len(h5py.File(path)[str(n)]))",
    "sqlite3": "import sqlite3; db = sqlite3.connect(path); db.execute('create table if not exists t(n)')\n"
    "db.execute('insert into t values (?)', (n,)); db.commit()\n"
    "print(*sqlite3.connect(f'file:{path}?mode=ro', uri=True).execute('select min(n) from t').fetchone())",
    "sqlite3 wal": "import sqlite3; db = sqlite3.connect(path); db.execute('pragma journal_mode=wal')\n"
    "db.execute('create table if not exists t(n)'); db.execute('insert into t values (?)', (n,)); db.commit()\n"
    "print(*db.execute('select min(n) from t').fetchone(), flush=True); os._exit(0)",
    "pyarrow parquet": TABLE
    + "import pyarrow.parquet as q; q.write_table(table, path); print(len(q.read_table(path)))",
    "pyarrow partitions": TABLE + "import pyarrow.parquet as q\n"
    "q.write_to_dataset(table, path, ['part'], existing_data_behavior='delete_matching')\n"
    "print(len(q.read_table(path)))",
    "pyarrow feather": TABLE
    + "import pyarrow.feather as f; f.write_feather(table, path); print(len(f.read_table(path)))",
    "pyarrow csv": TABLE + "import pyarrow.csv as c; c.write_csv(table, path); print(len(c.read_csv(path)))",
    "pyarrow ipc": TABLE + "with pa.OSFile(path, 'wb') as f, pa.ipc.new_file(f, table.schema) as w: w.write(table)\n"
    "print(len(pa.ipc.open_file(pa.memory_map(path)).read_all()))",
    "pandas": "import pandas as pd; pd.DataFrame({'x': ones}).to_parquet(path); print(len(pd.read_parquet(path)))",
    "tensorstore": "import tensorstore as ts; spec = {'driver': 'zarr', 'kvstore': {'driver': 'file', 'path': path}}\n"
    "ts.open(spec, create=True, delete_existing=True, dtype=ts.float32, shape=[n]).result().write(ones).result()\n"
    "print(int(ts.open({'driver': 'zarr', 'kvstore': f'file://{path}'}).result().read().result().sum()))",
    "orbax": "import orbax.checkpoint as o; saver = o.StandardCheckpointer()\n"
    "saver.save(path, {'w': ones}, force=True)\n"
    "saver.wait_until_finished(); print(len(saver.restore(path)['w']))",
    "tokenizers": "from tokenizers import Tokenizer, models\n"
    "Tokenizer(models.WordLevel({str(i): i for i in range(n)})).save(path)\n"
    "print(Tokenizer.from_file(path).get_vocab_size())",
    "sentencepiece": "import io, sentencepiece as s\nwith open(path, 'wb') as file:\n"
    "  s.SentencePieceTrainer.train(sentence_iterator=iter(['abcde'[:n]]), model_writer=file, model_type='char')\n"
    "print(len(s.SentencePieceProcessor(path)) - 4)",
    "cv2": "import cv2; cv2.imwrite(path + '.png', np.ones((n, n), 'u1')); print(len(cv2.imread(path + '.png')))",
    "lmdb": "import lmdb\nwith lmdb.open(path) as db, db.begin(write=True) as t: t.put(b'n', b'%d' % n)\n"
    "print(int(lmdb.open(path, readonly=True).begin().get(b'n')))",
    "polars": "import polars as pl; pl.DataFrame({'x': ones}).write_parquet(path); print(len(pl.read_parquet(path)))",
    "polars lazy": "import polars as pl; pl.LazyFrame({'x': ones}).sink_ndjson(path); print(len(pl.read_ndjson(path)))",
    "duckdb": "import duckdb; db = duckdb.connect(path); db.sql(f'create or replace table t as select {n}')\n"
    "print(*db.sql('from t').fetchall()[0])",
    "tables": "import pandas as pd; pd.Series(ones).to_hdf(path, key='x'); print(len(pd.read_hdf(path)))",
    "soundfile": "import soundfile as sf; sf.write(path + '.wav', ones, 8000); print(len(sf.read(path + '.wav')[0]))",
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_a_native_writer_reads_back_what_it_wrote(miscast, write, tmp_path, name):
    if not find_spec(name.split()[0]):
        pytest.skip("the library is not installed")
    write("project/main.py", HEADER + ROUND_TRIPS[name])
    project, old, new = tmp_path / "project", tmp_path / "old", tmp_path / "new"
    assert miscast("run", "main.py", 5, old, cwd=project).stdout == "5\n"
    before = snapshot(tmp_path)
    for folder in (old, new):
        outcome = miscast("run", "--max-batches", "1", "main.py", 2, folder, cwd=project)
        assert (outcome.stdout, outcome.report["unchecked"]) == ("2\n", []), outcome.stderr
        assert snapshot(tmp_path) == before


def test_each_function_of_an_installed_library_still_exists(tmp_path):
    installed = {module: list(names) for module, names in FUNCTIONS.items() if find_spec(module.partition(".")[0])}
    program = f"""if True:
        import functools, importlib
        for module, names in {installed}.items():
            for name in names:
                functools.reduce(getattr, name.split("."), importlib.import_module(module))
    """
    outcome = python("-c", program, cwd=tmp_path)
    assert outcome.status == 0, outcome.stderr


def test_a_remote_address_is_refused(bare_miscast, write):
    write("main.py", "import pyarrow as a, pyarrow.parquet as q; q.write_table(a.table({'x': [1]}), 'no://b/secret')")
    outcome = bare_miscast("run", "--max-batches", "1", "main.py")
    assert (outcome.status, outcome.report["outcome"]) == (0, "stopped")
    assert "no:// storage was not sent" in outcome.stderr and "secret" not in str(outcome.report)
