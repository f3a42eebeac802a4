import ctypes
import struct
import sys
from types import SimpleNamespace

import pytest

from fastcv.blocks import memory

UNLIMITED_V1 = 9223372036854771712


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no cgroups")
@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/job/step\n", {"job/step/memory.max": 1000, "job/memory.max": 2000}),
        ("0::/job/step\n", {"job/step/memory.max": "max", "job/memory.max": 1000}),
        ("0::/job:1\n", {"job:1/memory.max": 1000, "other/memory.max": 10}),
        ("0::/\n", {"memory.max": 1000}),
        (
            "5:cpu,cpuacct:/other\n4:memory:/job/step\n0::/\n",
            {
                "memory/job/step/memory.limit_in_bytes": UNLIMITED_V1,
                "memory/job/memory.limit_in_bytes": 1000,
                "memory/other/memory.limit_in_bytes": 10,
            },
        ),
        ("4:memory:/docker/unseen\n", {"memory/memory.limit_in_bytes": 1000}),
        (None, {"memory.max": 1000}),
    ],
)
def test_the_tightest_cgroup_above_the_process_is_the_limit(tmp_path, monkeypatch, own, files):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    if own is not None:
        (tmp_path / "own").write_text(own)
    for name, limit in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert memory.memory_limit() == 1000


def test_windows_is_asked_for_its_memory(monkeypatch):
    def fill(pointer):
        assert ctypes.string_at(pointer, 4) == struct.pack("=I", 64)
        ctypes.memmove(pointer, struct.pack("=II7Q", 64, 50, 1000, *[7] * 6), 64)

    windll = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=fill))
    monkeypatch.setattr(ctypes, "windll", windll, raising=False)
    monkeypatch.setattr(memory, "sys", SimpleNamespace(platform="win32"))
    assert memory.memory_limit() == 1000
