"""Runs the code blocks of README.md and docs/*.md, each page top to bottom in an empty folder.

The words after the language on a block's fence say what happens to it:

    python, sh      runs, and must succeed; a page's Python blocks share one namespace
    toml, json      must parse
    ... skip        is left alone
    ... background  is left running until the page ends, and must not fail
    ... file=NAME   is written to that file

A page has an empty daemon at the default addresses, unless it starts its own. Those addresses are
moved to free ports, in the blocks and in the examples under clients/.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
import textwrap
import tomllib
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from kernloop.cli.launch import Daemon
from tests.edge.tools import ROOT, free_port, need_libzmq, wait_until

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
PARSERS = {"toml": tomllib.loads, "json": json.loads}


def blocks_of(text):
    """Each block's language, words, code and first line."""
    for block in BLOCK.finditer(text):
        code, line = textwrap.dedent(block[4]), text.count("\n", 0, block.start(4))
        if "skip" not in (words := block[3].split()):
            yield block[2], words, code, line


@contextmanager
def in_background(language, code):
    command = ["bash", "-ec", code] if language == "sh" else ["python", "-c", code]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield process
            assert not process.poll(), f"a background block failed:\n{code}"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


def wait_for_daemon(url, process):
    def is_up():
        assert process.poll() is None, "the page's daemon stopped"
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False).is_success

    wait_until(is_up, timeout=600)


def run_page(page, folder, monkeypatch):
    http, step = (f"127.0.0.1:{free_port()}" for _ in range(2))

    def moved(text):
        return text.replace("127.0.0.1:8000", http).replace("127.0.0.1:5555", step)

    monkeypatch.chdir(folder)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.setenv("KERNLOOP_HTTP", http)
    monkeypatch.setenv("KERNLOOP_URL", f"http://{http}")
    monkeypatch.setenv("KERNLOOP_STEP", f"tcp://{step}")
    (folder / "service").symlink_to(ROOT / "service")
    shutil.copytree(ROOT / "clients", "clients", ignore=shutil.ignore_patterns("kernloop_client"))
    for example in (*Path("clients").rglob("*.py"), *Path("clients").rglob("*.c")):
        example.write_text(moved(example.read_text()))

    blocks = list(blocks_of(moved(page.read_text(encoding="utf-8"))))
    programs = [
        (words, code) for language, words, code, _ in blocks if language in ("python", "sh")
    ]
    serves = any("background" in words and "kernloop serve" in code for words, code in programs)
    namespace = {"__name__": "__main__"}
    with ExitStack() as stack:
        if programs and not serves:
            stack.enter_context(Daemon(folder / ".daemon", http=http, step=f"tcp://{step}"))
        for language, words, code, line in blocks:
            print(f"{page.name}:{line}")
            if language in PARSERS:
                PARSERS[language](code)
            if names := [word.removeprefix("file=") for word in words if word.startswith("file=")]:
                Path(names[0]).write_text(code, encoding="utf-8")
            elif "background" in words:
                process = stack.enter_context(in_background(language, code))
                if "kernloop serve" in code:
                    wait_for_daemon(f"http://{http}", process)
            elif language == "python":
                exec(compile("\n" * line + code, page, "exec"), namespace)
            elif language == "sh":
                if "-lzmq" in code:
                    need_libzmq()
                subprocess.run(["bash", "-eo", "pipefail", "-c", code], check=True, timeout=600)
            else:
                assert language not in ("bash", "shell", "py"), "only `sh` and `python` are run"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_the_page_runs(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_on_the_page_lead_to_files(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", re.sub(r"`[^`\n]*`", "", prose))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_block_that_fails_fails_its_page(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text("```sh skip\nexit 2\n```\n\n- A list\n  ```sh\n  (exit 3)\n  true\n  ```\n")
    with pytest.raises(subprocess.CalledProcessError, match="status 3"):
        run_page(page, tmp_path, monkeypatch)
