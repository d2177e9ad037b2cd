"""Importing this leaves trials with the Landlock of Linux 5.19 to 6.1, which does not know of truncation."""

from miscast.runtime.trial import landlock

_version = min(landlock.version(), landlock.TRUNCATION_VERSION - 1)
landlock.version = lambda: _version
