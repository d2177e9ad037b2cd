"""What all the processes of a trial need to know, beside the run's plan."""

import os
import pickle
from dataclasses import dataclass
from io import FileIO

from miscast.runtime.shadow.tree import Shadow


@dataclass(frozen=True)
class Terms:
    folder: str
    start: str  # with links resolved
    caches: tuple[str, ...]  # the libraries' download folders, which are written for real
    environment: dict[str, str]  # what each process gets, whatever else its parent gives it
    allow_uploads: bool
    keep_in: str | None  # the folder for the outputs, unless they are thrown away

    def shadow(self) -> Shadow:
        return Shadow(self.folder, self.start, self.caches)

    def save(self) -> None:
        with open(os.path.join(self.folder, "terms"), "wb") as file:
            pickle.dump(self, file)


def load_terms(folder: str) -> Terms:
    with FileIO(os.path.join(folder, "terms")) as file:
        terms: Terms = pickle.loads(file.readall())
    return terms
