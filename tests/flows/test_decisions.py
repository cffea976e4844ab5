"""The job that a run or the watcher makes of a folder: its sources' languages, and their order."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
from llme_dask.flows import full
from llme_dask.flows.credentials import Credentials
from llme_dask.flows.watch import Watcher

import llme_dask
from llme_dask import LlmeError
from llme_dask.store import Folder, Output
from tests.flows.test_watching import MODEL, put

EN_DE = 'dictionary = [["en", "de", "en-de.tsv"]]'


class Prefect:
    """Stands in for the server: it has one deployment, and keeps the parameters of the run that is started."""

    def __init__(self, parameters):
        self.deployment = SimpleNamespace(id=1, parameters=parameters)

    def read_deployment_by_name(self, name):
        return self.deployment

    def create_flow_run_from_deployment(self, deployment, parameters, idempotency_key):
        self.started_with = self.deployment.parameters | parameters
        return SimpleNamespace(id=uuid4(), name="next")


@pytest.fixture(params=["by hand", "by the watcher"])
def sources_of(request, tmp_path):
    """Gives the path and language of each source in the job that a run makes of these files and this config."""

    def sources_of(*files, config=""):
        put(tmp_path / "in", *files)
        (tmp_path / "llme.toml").write_text(config)
        parameters = {"sources": f"{tmp_path}/in", "out": f"{tmp_path}/out", "config": f"{tmp_path}/llme.toml"}
        if request.param == "by the watcher":
            prefect = Prefect(parameters)
            assert Watcher(prefect, "meta-embed/full", 0).look().startswith("Started")
            parameters = prefect.started_with
        sources = full._job(parameters).sources
        return [(source.path.removeprefix(f"{tmp_path}/in/"), source.language) for source in sources]

    return sources_of


def test_a_subfolder_gives_the_language(sources_of):
    files = ["de/news.vec", "EN/glove.vec", "EN/wiki.vec", "pt-BR/a.vec"]
    ignored = ["de/README.md", "de/next.vec.part", "de/old/a.vec", "old/a.vec", "bk/a.vec", "de-old/a.vec"]
    expected = [("EN/glove.vec", "en"), ("EN/wiki.vec", "en"), ("de/news.vec", "de"), ("pt-BR/a.vec", "pt-br")]
    assert sources_of(*files, *ignored) == expected


def test_a_subfolder_may_have_any_name_that_a_dictionary_gives_a_language(sources_of):
    config = 'dictionary = [["german", "en", "in/german/pairs.tsv"]]'
    found = sources_of("en/a.vec", "german/b.vec", "german/pairs.tsv", config=config)
    assert found == [("german/b.vec", "german"), ("en/a.vec", "en")]


def test_a_model_is_one_source_whatever_its_folder_is_called(sources_of):
    assert sources_of("a.vec", *(name.replace("bert", "lg") for name in MODEL)) == [("a.vec", None), ("lg", None)]


def test_the_configs_order_chooses_the_first_language_and_file_names_do_not(sources_of):
    config = 'sources = [{path = "in/glove.vec", language = "en"}, {path = "in/de.vec", language = "de"}]'
    found = sources_of("added.vec", "de.vec", "glove.vec", config=config)
    assert found == [("glove.vec", "en"), ("de.vec", "de"), ("added.vec", None)]


def test_a_first_source_from_elsewhere_stays_first(sources_of):
    config = 'sources = [{path = "hf://owner/model", language = "ru"}]\n' + EN_DE
    found = sources_of("de/a.vec", "en/b.vec", config=config)
    assert found == [("hf://owner/model", "ru"), ("de/a.vec", "de"), ("en/b.vec", "en")]


def test_options_for_a_source_do_not_make_its_language_the_first(sources_of):
    config = 'sources = [{path = "in/de/a.vec", weight = 2}]\n' + EN_DE
    assert sources_of("de/a.vec", "en/b.vec", config=config) == [("en/b.vec", "en"), ("de/a.vec", "de")]


def test_a_source_beside_the_subfolders_is_refused(sources_of):
    with pytest.raises(LlmeError, match=r"in/zeitung\.vec has no language.* Move it into the subfolder"):
        sources_of("de/a.vec", "en/b.vec", "zeitung.vec", config=EN_DE)


def test_languages_in_no_order_are_refused(sources_of):
    with pytest.raises(LlmeError, match="nothing says which language comes first"):
        sources_of("de/a.vec", "fr/b.vec")


def test_a_folder_keeps_the_first_language_that_it_has_published(sources_of, tmp_path):
    manifest = llme_dask.load(Path(__file__).parents[1] / "result/stored/format-1").manifest
    output = Output(Folder(f"{tmp_path}/out"))
    output.claim()
    output.version("1").write_json("manifest.json", manifest | {"language": "fr"})
    output.point_to(output.version("1"))
    assert sources_of("en/a.vec", "fr/b.vec") == [("fr/b.vec", "fr"), ("en/a.vec", "en")]


def test_files_of_one_name_are_told_apart_by_their_language(tmp_path):
    put(tmp_path, "de/news.vec", "en/news.vec")
    job = full._job({"sources": str(tmp_path), "out": "out"})
    assert [source.name for source in job.sources] == ["news", "news-de"]


def test_a_private_folders_credentials_reach_its_subfolders():
    credentials = Credentials({"sources": "ftp://me:sesame@host/in"})
    sources = [{"path": "ftp://me:sesame@host/in/de/a.vec", "language": "de"}]
    assert "sesame" not in str(credentials.hidden(sources))
    assert credentials.restored(credentials.hidden(sources)) == sources


@pytest.mark.parametrize(
    ("stored", "decision"),
    [
        ("with-credentials", "Nothing has changed."),
        ("two-languages", "Nothing has changed since run brave-heron ended as Failed: the cause"),
    ],
)
def test_a_stored_record_opens_whole_and_keeps_no_credentials(tmp_path, monkeypatch, stored, decision):
    """Earlier releases wrote these records. The older one holds a password."""
    shutil.copytree(Path(__file__).with_name("stored") / stored, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    prefect = Prefect({"config": "llme.toml", "out": "out", "dim": 8})
    record = tmp_path / "out/watch/state.json"
    assert ("sesame" in record.read_text()) == (stored == "with-credentials")
    for _ in range(2):
        assert Watcher(prefect, "meta-embed/full", 0).look() == decision
        assert "sesame" not in record.read_text()
    prefect.deployment.parameters["dim"] = 9
    assert Watcher(prefect, "meta-embed/full", 0).look() == "Started run next: new settings."


@pytest.mark.parametrize("unset", [["config"], ["sources", "out"]])
def test_a_variable_of_prefect_yaml_may_be_unset(tmp_path, unset):
    """`prefect deploy` gives an empty string for it."""
    put(tmp_path, "in/a.vec")
    (tmp_path / "llme.toml").write_text('sources = ["in/a.vec"]\nout = "out"')
    parameters = {"sources": f"{tmp_path}/in", "out": f"{tmp_path}/out", "config": f"{tmp_path}/llme.toml"}
    parameters |= dict.fromkeys(unset, "")
    assert Watcher(Prefect(parameters), "meta-embed/full", 0).look().startswith("Started")
    job = full._job(parameters)
    assert [source.path for source in job.sources] == [f"{tmp_path}/in/a.vec"]
    assert job.out == f"{tmp_path}/out"
