"""The allocators' actions, and snapshots in the format of PyTorch's memory viewer."""

import sys
import time
from collections import deque
from functools import cache
from types import CodeType, FrameType
from typing import Any

from miscast.frameworks.pytorch.virtual.memory.allocator import Block

Stack = tuple[tuple[CodeType, int], ...]
"""Code and line, innermost first."""

MAX_ENTRIES = 300_000  # the newest are kept


class History:
    def __init__(self) -> None:
        self.is_on = False
        self._entries: deque[tuple[int, str, int, int, Stack, int]] = deque(maxlen=MAX_ENTRIES)
        self._stacks: dict[Stack, Stack] = {}

    def start(self, max_entries: int = MAX_ENTRIES) -> None:
        self.is_on, self._entries = True, deque(self._entries, maxlen=min(max(max_entries, 1), MAX_ENTRIES))

    def stop(self) -> None:
        self.is_on = False
        self._entries.clear()

    def stack(self) -> Stack:
        if not self.is_on:
            return ()
        found = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if not str(frame.f_globals.get("__name__")).startswith("miscast."):
                found.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        return self._stacks.setdefault(stack := tuple(found), stack)

    def add(self, device: int, action: str, address: int, size: int, stack: Stack = ()) -> None:
        """For "oom", the address is the memory that was free."""
        if self.is_on:
            self._entries.append((device, action, address, size, stack, time.time_ns() // 1000))

    def snapshot(self, devices: int, segments: list[tuple[int, list[Block], dict[int, Stack]]]) -> dict[str, Any]:
        """Each segment comes with its device, and the stacks of that device's blocks by address."""

        @cache
        def frames(stack: Stack) -> list[dict[str, Any]]:
            return [{"filename": code.co_filename, "line": line, "name": code.co_name} for code, line in stack]

        traces: list[list[dict[str, Any]]] = [[] for _ in range(devices)]
        for device, action, address, size, stack, when in list(self._entries):
            entry = {"action": action, "size": size, "stream": 0, "time_us": when, "frames": frames(stack)}
            traces[device].append(entry | {"device_free" if action == "oom" else "addr": address, "pool_id": (0, 0)})
        described = [
            _segment(device, blocks, [frames(stacks.get(block.address, ())) for block in blocks])
            for device, blocks, stacks in segments
        ]
        return {"segments": described, "device_traces": traces, "external_annotations": []}


def _segment(device: int, blocks: list[Block], frames: list[list[dict[str, Any]]]) -> dict[str, Any]:
    used = sum(block.size for block in blocks if block.requested)
    return {
        "device": device,
        "address": blocks[0].address,
        "total_size": sum(block.size for block in blocks),
        "allocated_size": used,
        "active_size": used,
        "requested_size": sum(block.requested for block in blocks),
        "stream": 0,
        "segment_type": blocks[0].pool.name,
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "frames": [],
        "blocks": [
            {
                "address": block.address,
                "size": block.size,
                "requested_size": block.requested,
                "state": "active_allocated" if block.requested else "inactive",
                "frames": its_frames,
            }
            for block, its_frames in zip(blocks, frames, strict=True)
        ],
    }
