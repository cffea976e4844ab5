"""The parts of the flows that need no server."""

import pytest
from llme_dask.flows import artifacts, full, outcomes
from llme_dask.flows.credentials import Credentials
from markdown_it import MarkdownIt

from llme_dask import LlmeError
from llme_dask.config.release import Release
from llme_dask.config.resources import Resources
from llme_dask.config.settings import Settings
from llme_dask.errors import TransientError
from tests.support import write_sources


def test_every_option_is_a_described_flat_parameter():
    shown = full.full.parameters.properties
    assert shown.keys() >= {"sources", "out", *Settings.model_fields, *Release.model_fields, *Resources.model_fields}
    assert all(parameter["description"] for parameter in shown.values())
    assert shown["dim"]["description"].endswith("Default: 300.")
    assert shown["align"]["description"].endswith("Default: True.")


def test_parameters_beat_the_config_which_beats_presets_and_defaults(tmp_path):
    write_sources(tmp_path)
    (tmp_path / "llme.toml").write_text("align = false\ndim = 7\nneighbours = 9")

    places = {"sources": str(tmp_path), "out": "out"}

    def job(config=None, **given):
        return full._job(dict.fromkeys(Settings.model_fields) | given | places | {"config": config})

    assert (job().settings, job().release.align) == (Settings(), True)
    chosen = job(str(tmp_path / "llme.toml"), preset="paper", dim=300)
    assert (chosen.settings.method, chosen.settings.neighbours, chosen.settings.dim) == ("lle", 9, 300)
    assert not chosen.release.align


@pytest.mark.parametrize(
    "word", ["<img src=x>", "[a](b)", "a|b", "*a*", "__a__", "`a`", "a\nb", "&amp;", "a\\", "~~a~~"]
)
def test_words_stay_text_in_artifacts(word):
    page = artifacts.describe({"neighbours": {"moved_most": [{"word": word, "after": [word]}]}})
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(page)
    cells = [[(part.type, part.content) for part in token.children] for token in tokens if token.type == "inline"]
    assert cells[-2:] == [[("text", word if word.isprintable() else repr(word))]] * 2


@pytest.mark.parametrize(
    ("error", "name", "has_traceback"),
    [
        (LlmeError("/Dask worker/to resume.txt: the file is empty; fetch it and run again"), "Failed", False),
        (TransientError("anything"), "Interrupted", False),
        (ConnectionResetError(), "Interrupted", False),
        (KeyError("a bug"), "Failed", True),
    ],
)
def test_the_type_of_a_fault_decides_on_another_try_and_a_traceback(monkeypatch, caplog, error, name, has_traceback):
    assert outcomes.failure(error).name == name
    assert caplog.text.count(f"\n{type(error).__name__}") == (1 if has_traceback else 0)
    monkeypatch.setenv("LLME_DEBUG", "1")
    outcomes.failure(error)
    assert type(error).__name__ in caplog.messages[-1].splitlines()[-1]


def test_private_urls_are_hidden_and_come_back_in_another_process(monkeypatch):
    flags = {"sources": "ftp://me:sesame@host/in/", "links": ["https://host/get?id=sesame", "https://host/get"]}
    config = {"sources": [{"path": "https://host/get?id=sesame2"}]}
    serving = Credentials(flags)
    deployed = serving.hidden(flags)
    for name, value in serving.environment().items():
        monkeypatch.setenv(name, value)
    parameters = flags | {"sources": ["ftp://me:sesame@host/in/a.txt", config["sources"][0]["path"]]}
    sent = Credentials(deployed, config).hidden(parameters)
    assert "sesame" not in str([deployed, sent])
    assert Credentials(deployed, config).restored(sent) == parameters
