"""Clients whose HTTP is native code, so that no request of theirs passes through Python."""

import gc
import re
from functools import partial, wraps
from types import ModuleType
from typing import Any, NoReturn

from miscast.frameworks.common.patches import Patches
from miscast.runtime.interpreter.hooks import Around, arguments_of, wrap_on_import
from miscast.runtime.uploads.refusal import refuse_remote_write, withhold

# The files of native code that may connect, because this package or the shadow refuses their writes by name.
JUDGED_LIBRARIES = re.compile(
    r".*/((hf_xet|hf_transfer|libarrow(_s3|_gcs|_azure)?|_?pycurl|_psycopg|pq|_mysql)\.[^/]*$"
    r"|curl_cffi[./]|lib(aws-cpp-sdk|google_cloud_cpp|azure))"  # the last are Arrow's, where it shares the system's
)
# Its operators can write with no call of Python's. But each request connects anew, inside the function that makes it.
TENSORFLOW = re.compile(r".*/libtensorflow_(framework|cc)\.[^/]*$")
TENSORFLOW_REQUEST = rb"CurlHttpRequest4Send"
TENSORFLOW_WRITES = rb"GcsFileSystem\d+(CreateDir|CreateNewUpload|Upload|RequestUpload|Delete|Rename)|grpc_"
# These connect for whoever calls them.
TRANSPORTS = re.compile(r".*/lib(curl|pq|mysqlclient|mariadb|ldap|sasl2|aws-c-)")
# By a filesystem's `type_name`, or the scheme of an address.
ARROW_REMOTES = frozenset({"s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs"})
ARROW_WRITES = (
    *("open_output_stream", "open_append_stream", "create_dir", "copy_file", "move"),
    *("delete_file", "delete_dir", "delete_dir_contents"),
)


def install() -> None:
    wrap = wrap_on_import
    wrap("hf_xet", "upload_files upload_bytes XetSession.new_upload_commit", partial(_refuse_upload, "hf_xet"))
    wrap("hf_transfer", "multipart_upload", partial(_refuse_upload, "hf_transfer"))
    Patches().when_imported("pyarrow._fs", _guard_arrow_filesystems)
    # These two hand the filesystem to C++, which calls none of its Python methods.
    wrap("pyarrow.dataset", "write_dataset", partial(_arrow_call, ("base_dir", "filesystem")))
    wrap("pyarrow.fs", "copy_files", partial(_arrow_call, ("destination", "destination_filesystem")))


def _refuse_upload(library: str, /, *args: Any, **kwargs: Any) -> NoReturn:
    raise withhold(f"an upload by {library}")


def _arrow_call(destinations: tuple[str, ...], write: Around, /, *args: Any, **kwargs: Any) -> Any:
    arguments = arguments_of(write, *args, **kwargs)
    for name in destinations:
        _refuse_if_remote(arguments.get(name))
    return write(*args, **kwargs)


def _refuse_if_remote(place: Any) -> None:
    """`place` is an address or a filesystem."""
    while getattr(place, "type_name", None) == "subtree":
        place = place.base_fs
    address = place if isinstance(place, str) else f"{getattr(place, 'type_name', '')}://"
    if "://" in address and address.partition("://")[0] in ARROW_REMOTES:
        refuse_remote_write(address)


def _guard_arrow_filesystems(module: ModuleType) -> None:
    """The class is immutable, and a subclass would miss the filesystems that `from_uri` and unpickling make."""
    import ctypes

    def guarded(write: Around) -> Around:
        @wraps(write)
        def method(filesystem: Any, /, *args: Any, **kwargs: Any) -> Any:
            _refuse_if_remote(filesystem)
            return write(filesystem, *args, **kwargs)

        return method

    (attributes,) = gc.get_referents(vars(module.FileSystem))
    attributes.update({name: guarded(attributes[name]) for name in ARROW_WRITES})
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(module.FileSystem))
