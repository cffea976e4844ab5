import json
import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from gensim.models import KeyedVectors
from llme_dask.flows.full import full

import llme_dask
from llme_dask.config.job import make_job
from llme_dask.errors import LlmeError
from llme_dask.store.output import HeldBackError
from tests.evaluation.toy import llme, refusal, scores
from tests.languages.toy import (
    COUNT,
    LISTED,
    MEANINGS,
    dictionary,
    share_matched,
    source,
    vectors_of,
    words_of,
    write_ranked,
)
from tests.support import built_stages, write_source

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

UNLISTED = slice(LISTED, COUNT)


@pytest.fixture(scope="module")
def run(scheduler):
    return lambda sources, out, **options: llme_dask.run(
        sources, out, method="gcca", dim=12, scheduler=scheduler, **options
    )


@pytest.fixture(scope="module")
def three(tmp_path_factory, run):
    """English, then Russian, which only German leads to, and German from two sources."""
    folder = tmp_path_factory.mktemp("languages")
    english = [source(folder, "one", "en", 1), source(folder, "two", "en", 2)]
    german = [source(folder, "eins", "de", 3, dim=14, alike=20), source(folder, "zwei", "de", 4, alike=20)]
    sources = [*english, source(folder, "odin", "ru", 5, dim=20), *german]
    dictionaries = [dictionary(folder, "ru", "de"), dictionary(folder, "en", "de")]
    run(sources, folder / "out", dictionary=dictionaries)
    return SimpleNamespace(folder=folder, out=folder / "out", sources=sources, dictionaries=dictionaries)


def unlisted(result):
    return result[words_of(result.language)[UNLISTED]]


def test_words_that_no_dictionary_lists_meet_their_translations(three):
    english, german, russian = (llme_dask.load(three.out, language=code) for code in ("en", "DE", "ru"))
    for first, second in [(english, german), (german, english), (english, russian), (german, russian)]:
        assert share_matched(unlisted(first), unlisted(second)) > 0.95
    assert german.most_similar(english["house400xxxx"], 1)[0][0] == "Haus400xxxx"
    assert "house3" in german and "house30" not in german and "Haus30" not in english
    assert english.languages == russian.languages == ["en", "ru", "de"] and llme_dask.load(three.out).language == "en"
    assert russian.version == english.version and russian.is_latest
    assert pickle.loads(pickle.dumps(german)).in_language("ru").words == russian.words
    tie = german.manifest["tie"]
    # The first 20 German words are spelt as in English, so the dictionary's are not found.
    assert tie.pop("precision") > 0.9 and tie == {"tied_to": ["en"], "listed": 300, "pairs": 280, "held_out": 56}
    assert russian.manifest["tie"]["tied_to"] == ["de"]
    with pytest.raises(LlmeError, match="no language 'fr'; it has en, ru, de"):
        llme_dask.load(three.out, language="fr")


def test_texts_are_comparable_across_languages(three):
    rows = np.random.default_rng(0).integers(20, COUNT, (100, 4))
    english, russian = (
        llme_dask.load(three.out, language=code).encode([" ".join(np.array(words_of(code))[own]) for own in rows])
        for code in ("en", "ru")
    )
    assert share_matched(english, russian) > 0.9 and np.vecdot(english, russian).mean() > 0.9


def test_adding_languages_leaves_stored_vectors_usable(three, run, tmp_path):
    out, english, (russian, *german) = tmp_path / "out", three.sources[:2], three.sources[2:]
    texts = [" ".join(words_of("de")[n : n + 3]) for n in range(20, 400, 3)]
    first = run([each["path"] for each in english], out)
    # German comes first, and yet the folder keeps its space.
    second = run([*german, *english], out, dictionary=three.dictionaries[1])
    assert second.language == "en" and ("load", "one") not in built_stages(second)
    np.testing.assert_allclose(second[first.words], first[first.words], atol=1e-4)
    # Another English source turns the unaligned space, and both further languages must turn back with it.
    fewer = [
        source(tmp_path, "eins", "de", 3, 14, 20, slice(480)),
        source(tmp_path, "zwei", "de", 4, 16, 20, slice(480)),
    ]
    sources = [source(tmp_path, "three", "en", 6), *english, russian, *fewer]
    third = run(sources, out, dictionary=three.dictionaries, align=True)
    old, new = second.in_language("de"), third.in_language("de")
    assert new.words == old.words and new.retired.sum() == 20 and new.manifest["changes"]["previous"] == second.version
    assert np.vecdot(new[old.words], old[old.words]).mean() > 0.97
    assert np.vecdot(new.encode(texts), old.encode(texts)).mean() > 0.95
    assert share_matched(unlisted(third.in_language("ru")), first[words_of("en")[UNLISTED]]) > 0.95
    assert not old.is_latest

    with pytest.raises(HeldBackError, match="it lost the language ru and de"):
        run(english, out, align=True)
    assert llme("clean", out, "--keep", 1).exit_code == 0 and not second.folder.path("languages").exists()
    assert list(out.glob("work/map/*/map.npy"))


def test_a_damaged_language_is_rebuilt(three, run, tmp_path):
    shutil.copytree(three.out, tmp_path / "out")
    (part,) = tmp_path.glob("out/versions/*/languages/ru/part-00000.parquet")
    part.unlink()
    assert "part-00000.parquet" in refusal("inspect", tmp_path / "out", "--verify")
    again = run(three.sources, tmp_path / "out", dictionary=three.dictionaries).in_language("ru")
    np.testing.assert_array_equal(unlisted(again), unlisted(llme_dask.load(three.out, language="ru")))


def test_words_that_are_spelt_alike_stand_in_for_a_dictionary(three, run, tmp_path):
    result = run([three.sources[0], source(tmp_path, "de", "de", 3, alike=80)], tmp_path / "out")
    assert share_matched(unlisted(result), unlisted(result.in_language("de"))) > 0.95
    assert "by 80 words that are spelt alike" in llme("inspect", tmp_path / "out").stdout


def test_a_language_that_cannot_be_mapped_is_not_published(three, run, tmp_path):
    english, german = three.sources[0], three.sources[3]
    false_friends = write_ranked(tmp_path / "false.txt", words_of("de", 200), vectors_of(3, meanings=MEANINGS[::-1]))
    in_no_order = write_source(tmp_path / "reversed.txt", words_of("de", 200)[::-1], vectors_of(3)[::-1])
    few = dictionary(tmp_path, "en", "de", slice(20, 60))
    rare = dictionary(tmp_path, "en", "de", slice(200, COUNT), name="rare")
    for other, given, cause in [
        (german, [], r"only 20 words are spelt alike.*--dictionary en de FILE"),
        (german | {"path": false_friends}, [], r"200 words are spelt alike, but only \d of 40 held-out"),
        (german | {"path": false_friends}, rare, r"300 of the 300 listed pairs are used, but only"),
        (german | {"path": in_no_order}, [], "none of its sources lists common words first"),
        (german, few, "only 40 of the 40 listed pairs are used, and at least 50 are needed"),
    ]:
        with pytest.raises(LlmeError, match=f"de could not be mapped onto en: {cause}"):
            run([english, other], tmp_path / "out", dictionary=given)
    assert not (tmp_path / "out/versions").exists()


def test_the_command_line_merges_plans_and_exports(three, scheduler, tmp_path):
    paths = [three.sources[n]["path"] for n in (0, 3)]
    arguments = [*paths, "--language", "en", "-s", "eins", "language=de", "--dictionary", *three.dictionaries[1]]
    arguments += ["--method", "gcca", "--dim", 12, "--scheduler", scheduler, "--out", tmp_path / "out"]
    planned = set(scores("plan", *arguments)) - {"all"}
    assert "Mapped onto en by 280 pairs, from 300 listed. Precision at 1 on 56" in llme("run", *arguments).stdout
    english, german = (llme_dask.load(tmp_path / "out", language=code) for code in ("en", "de"))
    ran = {f"{stage['stage']} de" for stage in german.manifest["stages"]}
    assert planned == ran | {stage["stage"] for stage in english.manifest["stages"]}

    def exported(code, *options):
        assert llme("export", tmp_path / "out", tmp_path / f"{code}.vec", "--language", code, *options).exit_code == 0
        return KeyedVectors.load_word2vec_format(tmp_path / f"{code}.vec")[words_of(code)[UNLISTED]]

    np.testing.assert_allclose(exported("de"), unlisted(german), atol=1e-4)
    assert share_matched(exported("en", "--dim", 9), exported("de", "--dim", 9)) > 0.9
    (tmp_path / "texts.txt").write_text("Haus30 Haus31\n")
    llme("encode", tmp_path / "out", tmp_path / "texts.txt", "-o", tmp_path / "texts.npy", "--language", "de")
    np.testing.assert_allclose(np.load(tmp_path / "texts.npy"), german.encode(["Haus30 Haus31"]), atol=1e-6)
    assert "Haus" in llme("similar", tmp_path / "out", "Haus30", "--language", "de").stdout


def test_translate_lists_the_best_first(three, tmp_path):
    lines = llme("translate", three.out, "haus400xxxx", "--from", "de", "--to", "ru", "-n", 3).stdout.splitlines()
    found, ranked = zip(*(line.split("\t") for line in lines), strict=True)
    assert len(found) == 3 and found[0] == "dom400xxxx" and list(ranked) == sorted(ranked, key=float, reverse=True)
    assert [word for word, _ in llme_dask.load(three.out, language="de").translate("Haus400xxxx", "ru", 3)] == [*found]
    (tmp_path / "words.txt").write_bytes("\ufeffhouse30\r\n\r\n§§§\r\nhouse31\r\n".encode())
    outcome = llme("translate", three.out, "--words", tmp_path / "words.txt", "--to", "de", "-n", 1)
    rows = [line.split("\t")[:2] for line in outcome.stdout.splitlines()]
    assert rows == [["house30", "Haus30"], ["§§§", ""], ["house31", "Haus31"]] and "en lacks '§§§'" in outcome.stderr
    assert "give --to, with one of ru, de" in refusal("translate", three.out, "house30")
    assert "both en" in refusal("translate", three.out, "house30", "--to", "en")
    assert "no word resembles it" in refusal("translate", three.out, "§§§", "--to", "de")


def test_evaluate_gives_precision_and_coverage(three, tmp_path):
    pairs = [(a, b) for a, b in zip(words_of("de")[300:370], words_of("en")[300:], strict=False)]
    pairs += [(pairs[0][0], "house1")]  # a second translation, which makes no further item
    pairs += [(word, "house1") for word in words_of("de")[370:390]] + [(f"fehlt{n}", "house1") for n in range(10)]
    (tmp_path / "test.txt").write_text("".join(f"{a}\t{b}\n".lower() for a, b in pairs))
    arguments = ("evaluate", three.out, three.sources[0]["path"], "--dictionary", "de", "en", tmp_path / "test.txt")
    table = scores(*arguments)
    assert list(table["out"]) == ["de-en", "de-en vectors"] and table["one"]["de-en"]["score"] is None
    for cell in table["out"].values():
        assert (cell["items"], cell["coverage"]) == (100, 0.9) and cell["score"] == pytest.approx(70, abs=1)
    assert "precision at 1" in llme(*arguments).stdout
    assert "seems to have de first and en second" in refusal(*arguments[:4], "en", "de", arguments[-1])
    annotated = "".join(f"to {b} [coll.],{a} {{n}}\n" for a, b in pairs).lower()
    (tmp_path / "test.txt").write_text(f"English,Deutsch\n{annotated}")
    assert scores(*arguments) == table
    assert "has the languages fr and en" in refusal(*arguments[:4], "fr", *arguments[5:])


def test_the_flow_takes_dictionaries_as_json(three):
    given = full.validate_parameters({"sources": three.sources, "dictionary": three.dictionaries})
    job = make_job(given["sources"], three.out, dictionary=given["dictionary"])
    assert job == make_job(three.sources, three.out, dictionary=three.dictionaries)


def test_a_config_file_names_languages_and_dictionaries(tmp_path):
    (tmp_path / "job.toml").write_text(
        'dictionary = [["EN", "de", "a.tsv"], {source = "de", target = "ru", path = "b.tsv"}]\n'
        'sources = [{path = "a.vec", language = "en"}, {path = "b.vec", language = "De"}]\n'
    )
    job = make_job([], tmp_path, config=tmp_path / "job.toml")
    assert [each.language for each in job.sources] == ["en", "de"]
    stored = json.loads(job.settings.model_dump_json())["dictionary"]
    assert [list(each.values()) for each in stored] == [
        ["en", "de", f"{tmp_path}/a.tsv"],
        ["de", "ru", f"{tmp_path}/b.tsv"],
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-s", "eins", "language=de"], "the first source has none"),
        (["--language", "../x"], "language: String should match"),
        (["--language", "en", "--dictionary", "en", "de", "x.tsv"], "the language de, which no source has"),
        (["--language", "en", "--dictionary", "en", "en", "x.tsv"], "not en to itself"),
    ],
)
def test_mistakes_are_refused_before_any_work(three, tmp_path, options, message):
    assert message in refusal(
        "run", three.sources[0]["path"], three.sources[3]["path"], "--out", tmp_path / "out", *options
    )
    assert not (tmp_path / "out").exists()
