import numpy as np
import pytest

import llme_dask
from llme_dask.errors import LlmeError
from tests.evaluation.toy import llme, refusal
from tests.support import write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

# Each table quotes the other language's commonest words, as real ones do.
COMMON = ["the", "that", "with", "which", "und", "der", "nicht", "wird", "gift", "die", "hell"]
SHARED = [*COMMON, *(f"name{n}" for n in range(150))]


def table(path, *endings):
    words = [*SHARED, *(f"{path.stem}{n}{ending}" for n in range(40) for ending in ("", *endings))]
    rng = np.random.default_rng(len(words))
    return write_source(path, rng.permutation(words).tolist(), rng.standard_normal((len(words), 6)))


def test_sources_of_different_languages_are_refused_unless_named(tmp_path, scheduler):
    news, german = table(tmp_path / "news.txt", "ing", "ed"), table(tmp_path / "zeitung.txt", "ung", "lichen")
    medical, names = table(tmp_path / "medical.txt", "itis", "oma", "ectomy", "tion"), table(tmp_path / "ids.txt")
    options = {"method": "conc", "scheduler": scheduler, "align": False}
    with pytest.raises(LlmeError, match=r"news looks like English and zeitung like German.*-s zeitung language=de"):
        llme_dask.run([news, names, german], tmp_path / "out", **options)
    assert llme_dask.run([news, medical, names], tmp_path / "out", **options).languages == []
    named = [{"path": path, "language": "en"} for path in (news, german)]
    assert llme_dask.run(named, tmp_path / "out", **options).languages == ["en"]


def test_a_source_with_no_language_of_its_own_is_checked_among_several_languages(tmp_path, scheduler):
    news = table(tmp_path / "news.txt", "ing", "ed")
    stray = table(tmp_path / "zeitung.txt", "ung", "lichen")
    german = table(tmp_path / "de.txt", "keit", "isch")
    common = ["--method", "conc", "--scheduler", scheduler, "--no-align", "--out", tmp_path / "out"]
    common += ["-s", "de", "language=de"]
    stray_is_german = "zeitung looks like German, but it has no language of its own"
    for sources in ([news, stray, german], [stray, news, german], [stray, german], [german, stray]):
        assert stray_is_german in refusal("run", *sources, *common, "--language", "en")
    assert stray_is_german in refusal("run", news, stray, german, *common, "-s", "news", "language=en-GB")
    assert "zeitung like German" in refusal("run", news, stray, german, *common, "--language", "english")
    # Once it has a language of its own, the run gets as far as the map, which random vectors cannot give.
    vouched = ["--language", "en", "-s", "zeitung", "language=en"]
    assert "could not be mapped" in refusal("run", news, stray, german, *common, *vouched)


def test_a_language_for_the_whole_job_merges_all_as_that_one(tmp_path, scheduler):
    sources = [table(tmp_path / "news.txt", "ing", "ed"), table(tmp_path / "zeitung.txt", "ung", "lichen")]
    llme("run", *sources, "--language", "en", "--method", "conc", "--scheduler", scheduler, "--out", tmp_path / "out")
    assert llme_dask.load(tmp_path / "out").languages == ["en"]
