"""One identity says both that nothing has changed, and that a version repeats one that the user went back from."""

import pytest

import llme_dask
from llme_dask.store.identity import identity_of, same_identity
from llme_dask.store.output import HeldBackError
from llme_dask.store.versions import existing_output, use_version
from tests.knowledge.miniature import write_lesson
from tests.support import make_tables, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")


def languages(dictionary=("en", "de"), second="de", **more):
    source, target = dictionary
    first = {
        "language": "en",
        "settings": {"method": "anchored", "tolerance": 0.25},
        "sources": [{"fingerprint": "aa-1", "weight": 1.0}],
        "dictionaries": [{"fingerprint": "cc", "source": source, "target": target}],
    }
    return [first | more, {"language": second, "sources": [{"fingerprint": "bb-1", "weight": 1.0}]}]


def test_after_a_step_back_only_the_same_texts_are_held_back(tmp_path, scheduler):
    tables, out = make_tables(150, share=1), tmp_path / "out"
    sources, lesson = write_sources(tmp_path, tables), write_lesson(tmp_path, tables[0][0], 150)
    options = {"method": "gcca", "dim": 6, "encoder": lesson["encoder"], "scheduler": scheduler}
    first = llme_dask.run(sources, out, **options)
    llme_dask.run(sources, out, texts=lesson["texts"], **options)
    use_version(existing_output(out), first.folder.name)
    with pytest.raises(HeldBackError, match="you went back"):
        llme_dask.run(sources, out, texts=lesson["texts"], **options)
    (tmp_path / "other.txt").write_text((tmp_path / "texts.txt").read_text() + "w1 w2 w3\n")
    assert llme_dask.run(sources, out, texts=tmp_path / "other.txt", **options).is_latest


@pytest.mark.parametrize("change", [{"dictionary": ("de", "en")}, {"second": "nl"}, {"texts": ["dd"]}])
def test_a_direction_a_language_and_texts_each_make_another_identity(change):
    assert not same_identity(identity_of(languages()), identity_of(languages(**change)))


def test_a_rejection_that_an_earlier_release_stored_still_holds():
    stored = {
        "files": ["aa x 1", "bb x 1", "cc"],
        "settings": {"method": "anchored", "tolerance": None, "preset": None},
    }
    assert same_identity(stored, identity_of(languages()))
    assert not same_identity(stored, identity_of(languages(settings={"method": "gcca"})))
