"""The functions that hand a path to native code, which does not go through Python's `open`.

An absolute path, or a file that exists, works in a trial only through one of these. The kernel refuses the rest.
Several names are private to their libraries; tests/runtime/test_native_writers.py fails when one goes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from miscast.runtime.shadow.native_paths import Use

READ, WRITE, UPDATE, ARRANGE = Use.READ, Use.WRITE, Use.UPDATE, Use.ARRANGE

Choice = Callable[[tuple[Any, ...], dict[str, Any]], Use]


class PathArgument(NamedTuple):
    position: int  # `self` counts
    keyword: str
    use: Use | Choice


def _by_mode(position: int) -> Choice:
    def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Use:
        mode = str(args[position] if len(args) > position else kwargs.get("mode", "r"))
        return WRITE if mode.startswith("w") else READ if mode in ("r", "rb", "None") else UPDATE

    return choose


def _if(position: int, keyword: str, then: Use, otherwise: Use) -> Choice:
    return lambda args, kwargs: then if (args[position] if len(args) > position else kwargs.get(keyword)) else otherwise


def _at(position: int, keyword: str, use: Use | Choice) -> tuple[PathArgument, ...]:
    return (PathArgument(position, keyword, use),)


_POLARS_KINDS = ("parquet", "csv", "ipc", "ndjson")
_TF = "tensorflow.python"

FUNCTIONS: dict[str, dict[str, tuple[PathArgument, ...]]] = {
    "ctypes": {"CDLL.__init__": _at(1, "name", READ)},
    "torch": {
        "_C.PyTorchFileWriter.__init__": _at(1, "file_name", WRITE),
        "_C.PyTorchFileReader.__init__": _at(1, "file_name", READ),
        "_C.ScriptModule.save": _at(1, "filename", WRITE),
        "_C.ScriptModule._save_for_mobile": _at(1, "filename", WRITE),
        "_C.ScriptFunction.save": _at(1, "filename", WRITE),
        "_C.import_ir_module": _at(1, "filename", READ),
        "_C._autograd._ProfilerResult.save": _at(1, "path", WRITE),
        "_C._distributed_c10d.FileStore.__init__": _at(1, "file_name", UPDATE),
        "UntypedStorage.from_file": _at(0, "filename", _if(1, "shared", UPDATE, READ)),
    },
    "safetensors": {"serialize_file": _at(1, "filename", WRITE), "safe_open": _at(0, "filename", READ)},
    "tokenizers": {"Tokenizer.save": _at(1, "path", WRITE), "Tokenizer.from_file": _at(0, "path", READ)},
    "sentencepiece": {"SentencePieceProcessor.LoadFromFile": _at(1, "arg", READ)},
    "huggingface_hub.file_download": {"xet_get": _at(99, "incomplete_path", UPDATE)},
    "h5py": {"File.__init__": _at(1, "name", _by_mode(2))},
    "tables": {"File.__init__": _at(1, "filename", _by_mode(2))},
    "lmdb": {"open": _at(0, "path", _if(4, "readonly", READ, UPDATE))},
    "duckdb": {
        "connect": _at(0, "database", _if(1, "read_only", READ, UPDATE)),
        "read_parquet": _at(0, "file_glob", READ),
        "read_csv": _at(0, "path_or_buffer", READ),
    },
    "cv2": {
        "imwrite": _at(0, "filename", WRITE),
        "imread": _at(0, "filename", READ),
        "VideoCapture": _at(0, "filename", READ),
        "VideoWriter": _at(0, "filename", WRITE),
    },
    "soundfile": {"SoundFile.__init__": _at(1, "file", _by_mode(2))},
    "polars": {
        **{f"DataFrame.write_{kind}": _at(1, "file", WRITE) for kind in (*_POLARS_KINDS, "json")},
        **{f"LazyFrame.sink_{kind}": _at(1, "path", WRITE) for kind in _POLARS_KINDS},
        **{f"{verb}_{kind}": _at(0, "source", READ) for verb in ("read", "scan") for kind in _POLARS_KINDS},
        "read_json": _at(0, "source", READ),
    },
    "jax._src.profiler": {"start_trace": _at(0, "log_dir", ARRANGE)},
    "pyarrow": {
        "OSFile": _at(0, "path", _by_mode(1)),
        "memory_map": _at(0, "path", _by_mode(1)),
        "create_memory_map": _at(0, "path", WRITE),
        "input_stream": _at(0, "source", READ),
        "output_stream": _at(0, "source", WRITE),
    },
    "pyarrow.ipc": {
        **{f"RecordBatch{kind}Writer.__init__": _at(1, "sink", WRITE) for kind in ("File", "Stream")},
        **{f"RecordBatch{kind}Reader.__init__": _at(1, "source", READ) for kind in ("File", "Stream")},
    },
    "pyarrow.parquet": {
        "ParquetWriter.__init__": _at(1, "where", WRITE),
        "ParquetFile.__init__": _at(1, "source", READ),
        "ParquetDataset.__init__": _at(1, "path_or_paths", READ),
        "read_metadata": _at(0, "where", READ),
        "read_schema": _at(0, "where", READ),
    },
    "pyarrow.dataset": {"write_dataset": _at(1, "base_dir", ARRANGE), "dataset": _at(0, "source", READ)},
    "pyarrow.feather": {"write_feather": _at(1, "dest", WRITE), "read_table": _at(0, "source", READ)},
    "pyarrow.csv": {
        "write_csv": _at(1, "output_file", WRITE),
        "read_csv": _at(0, "input_file", READ),
        "open_csv": _at(0, "input_file", READ),
    },
    "pyarrow.json": {"read_json": _at(0, "input_file", READ)},
    # All of `tf.io.gfile`, and through it SavedModels and the bookkeeping of checkpoints.
    f"{_TF}.lib.io._pywrap_file_io": {
        **dict.fromkeys(
            ("BufferedInputStream", "FileExists", "GetMatchingFiles", "IsDirectory", "GetChildren", "Stat"),
            _at(0, "filename", READ),
        ),
        **dict.fromkeys(
            ("DeleteFile", "DeleteRecursively", "CreateDir", "RecursivelyCreateDir"), _at(0, "filename", ARRANGE)
        ),
        "WritableFile": _at(0, "filename", _by_mode(1)),
        "CopyFile": (*_at(0, "src", READ), *_at(1, "target", UPDATE)),
        "RenameFile": (*_at(0, "src", ARRANGE), *_at(1, "target", ARRANGE)),
    },
    f"{_TF}.checkpoint.checkpoint": {
        "TrackableSaver.save": _at(1, "file_prefix", Use.CHECKPOINT),
        "TrackableSaver.restore": _at(1, "save_path", READ),
    },
    f"{_TF}.training.py_checkpoint_reader": {"NewCheckpointReader": _at(0, "filepattern", READ)},
    f"{_TF}.saved_model.save": {"save_and_return_nodes": _at(1, "export_dir", UPDATE)},
    f"{_TF}.saved_model.load": {"load_partial": _at(0, "export_dir", READ)},
    "tensorflow": {
        "data.Dataset.save": _at(1, "path", UPDATE),
        "data.Dataset.load": _at(0, "path", READ),
        "data.Dataset.cache": _at(1, "filename", ARRANGE),
        "data.Dataset.snapshot": _at(1, "path", ARRANGE),
        "data.Dataset.list_files": _at(0, "file_pattern", READ),
        "data.TFRecordDataset.__init__": _at(1, "filenames", READ),
        "data.TextLineDataset.__init__": _at(1, "filenames", READ),
        "io.TFRecordWriter.__init__": _at(1, "path", WRITE),
        "io.write_file": _at(0, "filename", WRITE),
        "io.read_file": _at(0, "filename", READ),
        "summary.create_file_writer": _at(0, "logdir", ARRANGE),
    },
}
