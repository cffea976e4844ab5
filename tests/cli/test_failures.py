"""What every command does with an interrupt, a user's error and a bug."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module

import pytest

import llme_dask
from llme_dask import LlmeError
from llme_dask.cli import COMMANDS
from llme_dask.errors import is_transient
from tests.engine.rig import command


def raising(monkeypatch, name, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(import_module(f"llme_dask.cli.{name}").command, "parse_args", fail)


@pytest.mark.parametrize("name", COMMANDS)
def test_ctrl_c_exits_130(name, monkeypatch):
    raising(monkeypatch, name, KeyboardInterrupt())
    assert command(name).exit_code == 130


def test_a_users_error_has_a_traceback_only_on_request(monkeypatch):
    raising(monkeypatch, "clean", LlmeError("the cause"))
    assert command("clean").output == "Error: the cause\n"
    monkeypatch.setenv("LLME_DEBUG", "1")
    with pytest.raises(LlmeError):
        command("clean")


@pytest.mark.parametrize("bug", [KeyError(), EOFError()])
def test_a_bug_keeps_its_traceback(monkeypatch, bug):
    raising(monkeypatch, "clean", bug)
    with pytest.raises((KeyError, RuntimeError)) as caught:
        command("clean")
    assert bug in (caught.value, caught.value.__cause__)


def test_a_bugs_traceback_shows_no_credentials():
    fail = "clean.command.callback = lambda **options: {}[options['folder']]"
    script = f"from llme_dask.cli import clean, main; {fail}; main()"
    done = subprocess.run([sys.executable, "-c", script, "clean", "s3://me:sesame@bucket/out"], capture_output=True)
    assert done.returncode == 1 and b"KeyError: 's3://bucket/out'" in done.stderr and b"sesame" not in done.stderr


class AnswersByPath(BaseHTTPRequestHandler):
    def do_GET(self):
        if (status := self.path.split("/")[1]) != "hang-up":
            self.send_error(int(status))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.mark.parametrize(
    ("answer", "passing"), [(503, True), (429, True), ("hang-up", True), (404, False), (403, False)]
)
def test_a_servers_answer_decides_whether_a_fault_is_passing(tmp_path, answer, passing):
    with HTTPServer(("127.0.0.1", 0), AnswersByPath) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            with pytest.raises(LlmeError) as caught:
                llme_dask.run([f"http://127.0.0.1:{server.server_port}/{answer}/vectors.txt"], tmp_path)
        finally:
            server.shutdown()
    assert is_transient(caught.value) == passing
