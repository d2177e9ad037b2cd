"""Errors of a notebook that come from running it here, without its installs or Colab's files."""

import os

from miscast.runtime.interpreter import tracebacks

COLAB_FOLDER = "/content"


def excuse_for(error: Exception, installing_cell: int | None) -> str | None:
    """`installing_cell` is the first cell so far whose install was skipped."""
    from miscast.runtime.notebook.colab import PACKAGE, absent_mounts

    for link in tracebacks.chain(error):
        if isinstance(link, ModuleNotFoundError) and link.name:
            if link.name == PACKAGE:
                return f"`{PACKAGE}` works only in Colab"
            if installing_cell:
                return f"`{link.name}` is not installed, and the install in cell {installing_cell} was skipped"
        text = tracebacks.text_of(link)
        if any(folder in text or isinstance(link, FileNotFoundError) for folder in absent_mounts):
            return "a file is missing, and Google Drive, which the notebook mounts, is only in Colab"
        if isinstance(link, OSError) and f"{COLAB_FOLDER}/" in text and not os.path.isdir(COLAB_FOLDER):
            return f"the notebook uses a file under {COLAB_FOLDER}, a folder that is only in Colab"
        if not isinstance(link, OSError) and link.__cause__ is None:
            break  # what it was handling at the time is another matter
    return None
