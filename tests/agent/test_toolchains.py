"""The user's toolchains work in the sandbox. Every home and credential here is made by the test."""

import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import pytest

from fanfold.agent.tools.shell import Shell
from fanfold.sandbox import Sandbox, why_unconfined
from support.servers import unavailable

WHERE = "python -c 'import sys, json; print(sys.prefix)'"


@pytest.fixture
def home(tmp_path, monkeypatch):
    if reason := why_unconfined():
        unavailable(reason)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV", "PYENV_ROOT", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    return home


@pytest.fixture
def work(home):
    (home / "project").mkdir()
    return home / "project"


@pytest.fixture
def confined(work):
    with ExitStack() as stack:
        yield lambda **given: Shell(stack.enter_context(Sandbox(work, **given))).bash


def put(path, text="made-up-token"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def install_python(prefix):
    """A Python of its own, which the sandbox would not show merely because fanfold runs on it."""
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), prefix / "bin/python3")
    (prefix / "bin/python").symlink_to("python3")
    library = Path(sysconfig.get_path("stdlib"))
    (own := prefix / "lib" / library.name).mkdir(parents=True)
    for entry in library.iterdir():
        if entry.name != "site-packages":
            (own / entry.name).symlink_to(entry)
    put(prefix / "pip.conf")
    return prefix / "bin/python3"


def make_venv(python, place, *options):
    subprocess.run([python, "-m", "venv", "--without-pip", *options, place], check=True)


def on_path(monkeypatch, *places):
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, places), "/usr/bin:/bin"]))


def leaks(bash, home):
    return bash(f"grep -rl made-up-token {home}").text.replace("[exit status 1]", "")


@pytest.mark.parametrize("options", [[], ["--copies"]])
def test_a_projects_environment_made_by_pyenv(confined, home, work, options):
    make_venv(install_python(home / ".pyenv/versions/3.x"), work / ".venv", *options)
    bash = confined()
    assert bash(WHERE).text == f"{work}/.venv\n"
    assert bash("python -c 'import sys; print(sys.base_prefix)'").text.endswith("versions/3.x\n")
    assert "Read-only" in bash(f"touch {home}/.pyenv/versions/3.x/lib/x").text
    assert not leaks(bash, home)


def test_pyenvs_shims_choose_the_version(confined, home, monkeypatch):
    root = home / ".pyenv"
    install_python(root / "versions/3.x")
    put(root / "version", "3.x")
    put(root / "libexec/pyenv", f'#!/bin/sh\nexec {root}/versions/$(cat {root}/version)/bin/"$@"')
    put(root / "shims/python", f'#!/bin/sh\nexec {root}/libexec/pyenv python "$@"')
    on_path(monkeypatch, root / "shims")
    bash = confined()
    assert bash(WHERE).text == f"{root}/versions/3.x\n"
    assert not leaks(bash, home)


def test_a_projects_environment_made_by_uv(confined, home, work, monkeypatch):
    if not (uv := shutil.which("uv", path=str(Path(sys.executable).parent))):
        unavailable("uv is not installed")
    store = home / ".local/share/uv"
    install_python(store / "python/cpython-3.x.1")
    (store / "python/cpython-3.x").symlink_to("cpython-3.x.1")
    put(store / "credentials/credentials.toml")
    put(home / ".local/bin/deploy")
    (home / ".local/bin/uv").symlink_to(uv)
    on_path(monkeypatch, home / ".local/bin")
    python = store / "python/cpython-3.x/bin/python3"
    subprocess.run(["uv", "venv", "--offline", "-q", "-p", python], cwd=work, check=True)
    bash = confined()
    assert bash(WHERE).text == bash(f"uv run --offline {WHERE}").text == f"{work}/.venv\n"
    assert not leaks(bash, home)


def test_an_activated_environment_comes_first(confined, home, work, monkeypatch):
    python = install_python(home / "python")
    make_venv(python, home / "envs/active")
    make_venv(python, work / ".venv")
    put(home / "envs/active/pip.conf")
    monkeypatch.setenv("VIRTUAL_ENV", str(home / "envs/active"))
    bash = confined()
    assert bash(WHERE).text == f"{home}/envs/active\n"
    assert not leaks(bash, home)


@pytest.mark.parametrize(
    ("program", "needs", "credential"),
    [
        (".nvm/versions/node/v22/bin/npm", "../lib/node_modules/npm", "../etc/npmrc"),
        ("miniconda3/condabin/conda", "../conda-meta/history", "../.condarc"),
        (".cargo/bin/cargo", "../../.rustup/settings.toml", "../credentials.toml"),
        ("sdk/go/bin/go", "../src/runtime/proc.go", "../../../.config/go/env"),
    ],
)
def test_other_layouts(confined, home, monkeypatch, program, needs, credential):
    place = put(home / program, f'#!/bin/sh\ncat "$(dirname "$0")/{needs}"').parent
    put(place / needs, "it runs")
    put(place / credential)
    on_path(monkeypatch, place)
    bash = confined()
    assert bash(Path(program).name).text == "it runs"
    assert not leaks(bash, home)
    assert confined(hidden=[place.parent])(Path(program).name).failed


def test_links_in_the_folder_bring_nothing_into_sight(confined, home, work, monkeypatch):
    secret = put(home / "private/bin/key")
    put(work / ".venv/pyvenv.cfg", f"home = {secret.parent}")
    for link in (".venv/bin/python", ".venv/bin/node"):
        (work / link).parent.mkdir(exist_ok=True)
        (work / link).symlink_to(secret)
    (work / ".venv/lib").symlink_to(secret.parent)
    (home / "bin").mkdir()
    (home / "bin/python").symlink_to(work / ".venv/bin/python")
    on_path(monkeypatch, work / ".venv/bin", home / "bin")
    assert not leaks(confined(), home)
