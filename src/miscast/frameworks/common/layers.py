"""Where the program made each of Keras's own layers, whose operations are traced far from any line that names it."""

from typing import Any
from weakref import WeakKeyDictionary

from miscast.source.sites import Site

SITES: WeakKeyDictionary[Any, Site] = WeakKeyDictionary()
