"""What a folder holds, for showing that a trial left it alone."""

import os


def snapshot(folder):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        status = path.stat()
        return path.is_dir() or path.read_bytes(), status.st_mode, status.st_mtime_ns, status.st_ino

    return {str(path.relative_to(folder)): state(path) for path in folder.rglob("*")}
