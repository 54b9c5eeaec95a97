"""Test what an installation leaves out, and fetches or builds when a command first needs it."""

import os
import shutil
import struct
from pathlib import Path

import pytest

from sidecar.core.errors import CannotProfile
from sidecar.core.kit import archive, cache, compiler, conda, native_parts
from tests.support.command import REPOSITORY
from tests.support.shared_files import OFFLINE

ELF_MACHINE_OFFSET = 18
ARM = 183


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setenv("SIDECAR_CACHE", str(Path("cache").absolute()))


@pytest.fixture
def offline(monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PIP_NO_CACHE_DIR", "1")


def without_built_parts(monkeypatch):
    monkeypatch.setattr(compiler, "BUILT", Path("absent"))


def test_the_build_and_a_later_one_use_the_same_compiler():
    assert f'"{compiler.REQUIREMENT}"' in (REPOSITORY / "pyproject.toml").read_text()


@pytest.mark.slow
@pytest.mark.thorough
def test_the_parts_for_another_processor_are_built_once_and_the_compiler_is_not_kept(monkeypatch, capsys):
    expected = {path.name for path in (compiler.BUILT / cache.ARCH).iterdir() if not path.name.startswith("from-")}
    without_built_parts(monkeypatch)
    folder = native_parts.for_arch("aarch64")
    assert native_parts.for_arch("aarch64") == folder
    assert capsys.readouterr().err.count("fetches a compiler") == 1
    assert set(os.listdir(folder)) == expected
    for path in folder.iterdir():
        assert struct.unpack_from("<H", path.read_bytes(), ELF_MACHINE_OFFSET) == (ARM,)


def test_with_no_network_an_exported_kit_brings_those_parts(offline, monkeypatch):
    hook = (compiler.BUILT / cache.ARCH / "hook.so").read_bytes()
    archive.export([native_parts.as_part(cache.ARCH)], Path("kit.tar"))
    shutil.rmtree("cache")
    without_built_parts(monkeypatch)
    with pytest.raises(CannotProfile) as refusal:
        native_parts.for_arch(cache.ARCH)
    assert ("ziglang" in refusal.value.problem, "--portable" in refusal.value.remedy) == (True, True)
    archive.install(Path("kit.tar"))
    assert (native_parts.for_arch(cache.ARCH) / "hook.so").read_bytes() == hook


def test_a_dry_run_fetches_neither_the_compiler_nor_the_index_reader(monkeypatch):
    without_built_parts(monkeypatch)
    with cache.for_run(dry_run=True):
        with pytest.raises(cache.NotFetched):
            native_parts.for_arch("aarch64")
        with pytest.raises(cache.NotFetched):
            conda.search("python", "aarch64")
    assert not Path("cache").exists()
