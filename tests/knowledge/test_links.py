import numpy as np
import pytest

import llme_dask
from llme_dask import LlmeError
from llme_dask.formats.tables.links import links_fingerprint, read_links
from llme_dask.kernels import links as kernel
from llme_dask.kernels.rows import unit_rows
from llme_dask.stages.solve import follow
from tests.support import make_tables, write_source, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

SYNSETS = {
    "data.noun": """  1 The licence comes first.
00000001 05 n 03 dog 0 domestic_dog 0 Canis 0 002 @ 00000002 n 0000 #m 00000003 n 0000 | a pet; "a | b"
00000002 05 n 01 animal 0 001 ~ 00000001 n 0000 | a creature
00000003 05 n 01 pack 0 000 | a group
""",
    "data.adj": """00000001 00 a 01 hot(p) 0 002 ! 00000002 a 0102 & 00000003 s 0000 | of heat
00000002 00 a 02 icy 0 cold 0 001 ! 00000001 a 0201 | without heat
00000003 00 s 01 warm 0 001 & 00000001 a 0000 | of some heat
""",
}


def by_hand(vectors, links, strength):
    """The definition in docs/knowledge.md, word by word."""
    weights, moves = np.zeros((len(vectors),) * 2), np.zeros(vectors.shape)
    for first, second, weight in sorted(links, key=lambda link: abs(link[2])):
        weights[first, second] = weights[second, first] = weight
    linked = np.flatnonzero(weights.any(axis=1))
    for word in linked:
        own, means = vectors[word], []
        for sign in (1, -1):
            sizes = np.maximum(sign * weights[word], 0)
            shares = sizes * np.maximum(vectors @ own, 0.01)
            means.append(sizes.sum() / (sizes.sum() + kernel.HALF_WEIGHT) * shares @ vectors / (shares.sum() or 1))
        step = kernel.ATTRACTION * means[0] - kernel.REPULSION * means[1]
        moves[word] = (np.eye(len(own)) - np.outer(own, own)) @ step
    moved = vectors.astype(float)
    for word, own in enumerate(vectors):
        others = linked[linked != word]
        near = others[np.argsort(-vectors[others] @ own)[: min(kernel.LINKED_NEIGHBOURS, len(linked) - 1)]]
        gram = vectors[near] @ vectors[near].T + kernel.NEIGHBOUR_RIDGE * np.eye(len(near))
        carried, share = np.linalg.solve(gram, vectors[near] @ own) @ moves[near], kernel.OWN_SHARE * (word in linked)
        if carried @ moves[word] < 0:
            carried -= carried @ moves[word] / (moves[word] @ moves[word]) * moves[word]
        moved[word] += strength * (share * moves[word] + (1 - share) * carried)
    return unit_rows(moved)


@pytest.mark.parametrize(
    "text",
    [
        "cat\tdog\nhot\tcold\t-0.5\n",
        "\ufeffWord 1;Word 2;Weight\r\ncat;dog;\r\n;;\r\nhot;cold;-0,5\r\n",
        'Our thesaurus, draft 2, do not share\n\nid,to,from,weight\n1,dog,"cat",1\n2,cold,hot,-.5\n',
        "# links\ncat  dog\nhot cold -5e-1",
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "links.csv").write_bytes(text.encode())
    assert list(read_links(str(tmp_path / "links.csv"))) == [("cat", "dog", 1), ("hot", "cold", -0.5)]


@pytest.mark.parametrize("row", ["cow", "cow,calf,much", "cow,calf,nan", "cow,calf,1e99", "cow,,1", "cow,calf,1,2"])
def test_a_bad_row_is_named(tmp_path, row):
    (tmp_path / "links.csv").write_text(f"cat,dog,1\nhot,cold,-1\n{row}\n")
    with pytest.raises(LlmeError, match=r"line 3: (expected two words|the weight .1e99. is past the limit)"):
        list(read_links(str(tmp_path / "links.csv")))


def test_wordnet_gives_synonyms_hypernyms_and_antonyms_once(tmp_path):
    with pytest.raises(LlmeError, match="without WordNet's"):
        links_fingerprint(str(tmp_path))
    for name, text in SYNSETS.items():
        (tmp_path / name).write_text(text)
    pulls = ["dog domestic_dog", "animal dog", "animal domestic_dog", "hot warm", "cold icy"]
    assert sorted(read_links(str(tmp_path))) == sorted([("cold", "hot", -1), *((*pair.split(), 1) for pair in pulls)])
    (tmp_path / "index.noun").write_text("  1 The licence.\nanimal n 4 1 ~ 4 0 00000007 00000008 00000009 00000002\n")
    assert ("animal", "dog", 0.5) in read_links(str(tmp_path))
    (tmp_path / "data.adv").write_text("00000001 02 r 05 fast 0\n")
    with pytest.raises(LlmeError, match=r"data\.adv, line 1"):
        list(read_links(str(tmp_path)))


@pytest.mark.parametrize("count", [1, 150])
def test_a_run_follows_the_definition(tmp_path, scheduler, monkeypatch, count):
    monkeypatch.setattr(follow, "PART_VALUES", 36 * 70)
    sources, rng = write_sources(tmp_path), np.random.default_rng(count)
    options = {"method": "conc", "align": False, "scheduler": scheduler}
    before = llme_dask.run(sources, tmp_path / "out", **options)
    words = list(before.words)
    links = [(*rng.choice(200, 2, replace=False), round(rng.uniform(-1, 2), 3)) for _ in range(count)]
    files = [tmp_path / "a.tsv", tmp_path / "b.tsv"]
    for file, own in zip(files, (links, [(b, a, weight / 2) for a, b, weight in links]), strict=True):
        file.write_text("".join(f"{words[a]}\t{words[b]}\t{weight}\n" for a, b, weight in own))
    after = llme_dask.run(sources, tmp_path / "out", links=files, link_strength=1.5, **options)
    assert np.abs(after[words] - before[words]).max() > 0.01
    np.testing.assert_allclose(after[words], by_hand(before[words], links, 1.5), atol=1e-3)


def test_links_pull_and_push_and_are_counted(tmp_path, scheduler, caplog):
    caplog.set_level("INFO", "llme")
    words, vectors = make_tables(share=1)[2]
    source = write_source(tmp_path / "source.parquet", ["New_York", "W5", *words[2:]], vectors)
    file, options = tmp_path / "links.csv", {"method": "avg", "scheduler": scheduler}
    file.write_text("new york,w5\nw7,w8,-1\nw7,absent\nw9,w9\n")
    before, after = (llme_dask.run([source], tmp_path / "out", **options, **more) for more in ({}, {"links": file}))
    assert after["New_York"] @ after["w5"] > before["New_York"] @ before["w5"] + 0.01
    assert after["w7"] @ after["w8"] < before["w7"] @ before["w8"]
    assert "2 links are used, and 1 name unknown words such as 'absent'; 1 have weight 0" in caplog.text
    file.write_text("absent,w7\n")
    with pytest.raises(LlmeError, match="joins no two words"):
        llme_dask.run([source], tmp_path / "out", links=file, **options)


def test_a_link_finds_a_word_in_another_spelling(tmp_path, scheduler):
    words, vectors = make_tables(share=1)[2]
    named = ["iptal", "كتاب", "ano", "año", "straße", "еще", "kir", "kır"]  # noqa: RUF001
    source = write_source(tmp_path / "source.parquet", [*named, *words[len(named) :]], vectors)
    source = {"path": source, "language": "tr"}
    plain = "kır,w20\niptal,كتاب\naño,straße\nеще,w9\n"  # noqa: RUF001
    respelt = "KIR,w20\nİptal,كِتَابٌ\nAÑO,STRASSE\nещё,w9\n"  # noqa: RUF001
    moved = []
    for number, text in enumerate([plain, respelt]):
        file = tmp_path / f"links-{number}.csv"
        file.write_text(text)
        result = llme_dask.run([source], tmp_path / "out", links=file, method="avg", align=False, scheduler=scheduler)
        moved.append(result[named])
    np.testing.assert_array_equal(*moved)


def test_the_readers_warnings_and_the_encoding_reach_a_run(tmp_path, scheduler, caplog):
    words, vectors = make_tables(share=1)[2]
    source = write_source(tmp_path / "source.parquet", ["café", *words[1:]], vectors)
    (file := tmp_path / "links.csv").write_bytes("Our list\ncafé,w5\n".encode("cp1252"))
    options = {"method": "avg", "scheduler": scheduler, "links": file}
    with pytest.raises(LlmeError, match="--links-encoding"):
        llme_dask.run([source], tmp_path / "out", **options)
    llme_dask.run([source], tmp_path / "out", links_encoding="cp1252", **options)
    llme_dask.run([{"path": source, "encoding": "cp1252"}], tmp_path / "out", **options)
    assert caplog.text.count("line 1: taken as a title") == 2


def test_moves_do_not_depend_on_the_size_of_a_block(monkeypatch):
    rng = np.random.default_rng(0)
    vectors = unit_rows(rng.standard_normal((40, 6)))
    links = kernel.distinct(kernel.Links(*rng.integers(40, size=(2, 300)), rng.standard_normal(300)))
    whole = kernel.link_moves(vectors, links, vectors.__getitem__)
    monkeypatch.setattr(kernel, "LINKS_AT_ONCE", 7)
    np.testing.assert_allclose(kernel.link_moves(vectors, links, vectors.__getitem__), whole, atol=1e-6)
