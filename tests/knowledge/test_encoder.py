import json
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import onnx
import pyarrow as pa
import pytest
from click.testing import CliRunner
from huggingface_hub import constants
from safetensors.numpy import save_file

import llme_dask
from llme_dask import LlmeError, formats
from llme_dask.cli import main
from llme_dask.config.job import make_job
from llme_dask.config.knowledge import Encoder
from llme_dask.config.source import as_source
from llme_dask.encoders import files as files_module
from llme_dask.encoders.encoding import encode, texts_of
from llme_dask.encoders.model import find_model
from llme_dask.kernels.influence import Influence
from llme_dask.kernels.rows import unit_rows
from llme_dask.store import key_of
from tests.knowledge.miniature import write_encoder
from tests.support import make_tables, write_source, write_sources

pytestmark = pytest.mark.usefixtures("tasks_in_this_process")

WORDS, VECTORS = ["new", "york", "cat", "query"], np.random.default_rng(1).standard_normal((4, 5))


def modules_of(*kinds, package="sentence_transformers.models"):
    return json.dumps([{"type": f"{package}.{kind}", "path": f"{n}_{kind}"} for n, kind in enumerate(kinds, 1)])


def write_dense(folder, out_features, tensors, **settings):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"in_features": 5, "out_features": out_features} | settings))
    save_file(tensors, folder / "model.safetensors")


def stage_of(result, name):
    return next(stage for stage in result.manifest["stages"] if stage["stage"] == name)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two sources with 70% of the words each, and an encoder that knows all."""
    folder = tmp_path_factory.mktemp("world")
    write_encoder(folder / "mini", *make_tables(share=1)[2])
    return write_sources(folder, make_tables()[:2]), str(folder / "mini")


@pytest.mark.parametrize(
    ("pooling", "prompt", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "", lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, "", lambda states: states.max(axis=0)),
        ({"pooling_mode": "lasttoken"}, "query ", lambda states: states[-1]),
        ({"pooling_mode": "mean"}, "query ", lambda states: states.mean(axis=0)),
        ({"pooling_mode": "mean", "include_prompt": False}, "query ", lambda states: states[2:].mean(axis=0)),
        ({"pooling_mode": "cls", "include_prompt": False}, "query ", lambda states: states[2]),
        ({"pooling_mode": "cls", "include_prompt": False}, "", lambda states: states[0]),
    ],
)
def test_a_model_is_run_with_its_own_pooling_and_prompt(tmp_path, pooling, prompt, pool):
    states, texts = write_encoder(tmp_path, WORDS, VECTORS, pooling=pooling, prompt=prompt), ["cat", "new york", "new"]
    found = encode(find_model(Encoder(model=tmp_path)), texts)
    np.testing.assert_allclose(found, [pool(states(prompt + text)) for text in texts], atol=1e-6)


IN_THREADS = """
import sys, numpy
from concurrent.futures import ThreadPoolExecutor
from llme_dask.config.knowledge import Encoder
from llme_dask.encoders.encoding import encode
from llme_dask.encoders.model import find_model
model = find_model(Encoder(model=sys.argv[1]))
numpy.save(sys.argv[2], list(ThreadPoolExecutor(4).map(lambda _: encode(model, ["new york"])[0], range(4))))
"""


def test_threads_of_a_fresh_process_run_a_pytorch_model_as_transformers_does(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    write_encoder(tmp_path, WORDS, VECTORS)
    (tmp_path / "onnx/model.onnx").unlink()
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=7, hidden_size=96, num_hidden_layers=2, intermediate_size=64)
    network = transformers.BertModel(config).eval()
    network.save_pretrained(tmp_path)
    subprocess.run([sys.executable, "-c", IN_THREADS, tmp_path, tmp_path / "found.npy"], check=True)
    wanted = network(torch.tensor([[1, 3, 4, 2]]))[0].mean(axis=1).detach().numpy()
    np.testing.assert_allclose(np.load(tmp_path / "found.npy"), wanted.repeat(4, axis=0), atol=0.005)


@pytest.mark.parametrize(("cased", "texts"), [(False, ["john f kennedy", "_"]), (True, ["John F Kennedy", "_"])])
def test_case_is_dropped_only_for_a_model_that_ignores_it(tmp_path, cased, texts):
    write_encoder(tmp_path, WORDS, VECTORS, cased=cased)
    assert texts_of(find_model(Encoder(model=tmp_path)), pa.array(["John_F_Kennedy", "_"])).to_pylist() == texts


def test_dense_modules_are_run_and_fingerprinted(tmp_path):
    states, rng = write_encoder(tmp_path, WORDS, VECTORS), np.random.default_rng(2)
    (tmp_path / "modules.json").write_text(modules_of("Pooling", "Dense"))
    (tmp_path / "2_Dense").mkdir()
    config = {"out_features": 3, "activation_function": "torch.nn.modules.activation.Tanh"}
    (tmp_path / "2_Dense/config.json").write_text(json.dumps(config))
    keys = set()
    for _ in range(2):
        weight, bias = rng.standard_normal((3, 5), np.float32), rng.standard_normal(3, np.float32)
        save_file({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors")
        keys.add((model := find_model(Encoder(model=tmp_path))).recipe.key)
        np.testing.assert_allclose(encode(model, ["cat"]), [np.tanh(weight @ states("cat").mean(0) + bias)], atol=1e-5)
    assert len(keys) == 2 and model.dim == 3


@pytest.mark.parametrize("width", [5, 3])
def test_a_residual_dense_module_adds_its_input(tmp_path, width):
    states = write_encoder(tmp_path, WORDS, VECTORS)
    weight, projection = np.random.default_rng(2).standard_normal((2, width, 5), np.float32)
    tensors = {"linear.weight": weight} if width == 5 else {"linear.weight": weight, "residual.weight": projection}
    write_dense(tmp_path / "3_Dense", width, tensors, use_residual=True)
    (tmp_path / "modules.json").write_text(modules_of("Pooling", "Normalize", "Dense"))
    (pooled,) = unit_rows(states("cat").mean(axis=0, keepdims=True))
    expected = np.tanh(weight @ pooled) + (pooled if width == 5 else projection @ pooled)
    np.testing.assert_allclose(encode(find_model(Encoder(model=tmp_path)), ["cat"]), [expected], atol=1e-5)


@pytest.mark.parametrize(
    ("kinds", "settings", "message"),
    [
        (["Dense", "Pooling"], {"module_input_name": "token_embeddings"}, "Dense module before its Pooling"),
        (["Pooling", "Dense"], {"module_input_name": "token_embeddings"}, "sets module_input_name"),
        (["Pooling", "Dense"], {"module_output_name": "scores"}, "sets module_output_name"),
        (["Pooling", "Dense"], {"gated": True}, "sets gated to true"),
    ],
)
def test_a_dense_module_that_llme_would_run_wrongly_is_refused(tmp_path, kinds, settings, message):
    write_encoder(tmp_path, WORDS, VECTORS)
    (tmp_path / "1_Pooling").rename(tmp_path / f"{kinds.index('Pooling') + 1}_Pooling")
    write_dense(tmp_path / f"{kinds.index('Dense') + 1}_Dense", 5, {"linear.weight": np.eye(5)}, **settings)
    (tmp_path / "modules.json").write_text(modules_of(*kinds))
    with pytest.raises(LlmeError, match=message):
        find_model(Encoder(model=tmp_path))


def test_a_model_is_cut_to_its_own_truncated_dimension(tmp_path):
    states = write_encoder(tmp_path, WORDS, VECTORS)
    whole = find_model(Encoder(model=tmp_path))
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 3}')
    cut = find_model(Encoder(model=tmp_path))
    np.testing.assert_allclose(encode(cut, ["cat"]), [states("cat").mean(axis=0)[:3]], atol=1e-6)
    assert cut.dim == 3
    assert cut.recipe.key != whole.recipe.key


def test_lower_casing_covers_the_prompt_and_whole_texts(tmp_path):
    states = write_encoder(tmp_path, WORDS, VECTORS, prompt="Query ", cased=True)
    (tmp_path / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    found = encode(find_model(Encoder(model=tmp_path)), ["New York"])
    np.testing.assert_allclose(found, [states("query new york").mean(axis=0)], atol=1e-6)


def test_a_whole_prompt_is_left_out_where_no_special_token_ends_a_text(tmp_path):
    write_encoder(tmp_path, WORDS, VECTORS, pooling={"pooling_mode": "mean", "include_prompt": False}, prompt="query ")
    tokenizer = json.loads((tmp_path / "tokenizer.json").read_text())
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer | {"post_processor": None}))
    cat, query = VECTORS[2:]
    np.testing.assert_allclose(encode(find_model(Encoder(model=tmp_path)), ["cat"]), [cat + (cat + query) / 4], 1e-5)


def test_vectors_that_were_pooled_with_the_prompt_by_mistake_are_not_reused(tmp_path):
    write_encoder(tmp_path, WORDS, VECTORS, pooling={"pooling_mode": "cls", "include_prompt": False}, prompt="query ")
    recipe = find_model(Encoder(model=tmp_path)).recipe
    assert recipe.key != key_of(asdict(recipe))  # under which work folders hold them


@pytest.mark.parametrize("name", ["model.onnx.data", "model.onnx_data", "weights.bin"])
def test_weights_beside_an_onnx_file_are_fetched_and_fingerprinted(tmp_path, name):
    models, graph = [], tmp_path / "onnx/model.onnx"
    for sign in (1, -1):
        states = write_encoder(tmp_path, WORDS, sign * VECTORS)
        graph.with_name(name).unlink(missing_ok=True)
        onnx.save(onnx.load(graph), graph, save_as_external_data=True, location=name, size_threshold=64)
        models.append(find_model(Encoder(model=tmp_path)))
    np.testing.assert_allclose(encode(models[1], ["cat"]), [states("cat").mean(axis=0)], atol=1e-6)
    assert models[0].recipe.key != models[1].recipe.key
    graph.with_name(name).unlink()
    with pytest.raises(LlmeError, match=f"has no onnx/{name}"):
        find_model(Encoder(model=tmp_path))


def test_a_converted_model_pools_as_its_original_does(tmp_path, monkeypatch):
    states = write_encoder(tmp_path / "copy", WORDS, VECTORS, pooling=None)
    (tmp_path / "copy/config.json").write_text('{"hidden_size": 5, "_name_or_path": "owner/original"}')
    cached = tmp_path / "hub/models--owner--original"
    write_encoder(cached / "snapshots" / ("c" * 40), WORDS, VECTORS, pooling={"pooling_mode": "cls"})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(LlmeError, match="-s copy pooling=mean"):
        find_model(Encoder(model=tmp_path / "copy"))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("c" * 40)
    np.testing.assert_allclose(encode(find_model(Encoder(model=tmp_path / "copy")), ["cat"])[0], states("cat")[0])


def test_a_real_model_from_the_hub_knows_synonyms_and_then_loads_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    encoder = Encoder(model="Xenova/all-MiniLM-L6-v2", file="onnx/model_quantized.onnx")
    recipe = find_model(encoder).recipe
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model = find_model(encoder)
    assert model.recipe == recipe
    car, automobile, banana = unit_rows(encode(model, ["car", "automobile", "banana"]))
    assert len(model.recipe.revision) == 40
    assert car @ automobile > car @ banana + 0.3


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("onnx/model.onnx", None, "needs its weights as an ONNX file"),
        ("onnx/model.onnx", "junk", "cannot load onnx/model.onnx"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{}", "cannot read tokenizer.json"),
        ("config.json", "{", "is not JSON"),
        ("config.json", "{}", "is not a transformer"),
        ("config.json", '{"hidden_size": 7}', "is not a sentence encoder"),
        ("1_Pooling/config.json", '{"pooling_mode": "weightedmean"}', "pools by weightedmean"),
        ("1_Pooling/config.json", None, "does not say how it pools"),
        ("modules.json", None, "does not say how it pools"),
        ("modules.json", modules_of("LayerNorm"), "has the module .*LayerNorm"),
        ("modules.json", modules_of("Pooling", "Dense"), "has no 2_Dense/config.json"),
        ("modules.json", modules_of("Pooling", package="custom"), "has the module custom.Pooling"),
        ("modules.json", modules_of("Pooling", "Pooling"), "Pooling module before its Pooling"),
        ("modules.json", modules_of("Normalize", "Pooling"), "Normalize module before its Pooling"),
        ("1_Pooling/config.json", '{"pooling_mode": "mean", "whiten": false}', "sets whiten to false"),
        ("sentence_bert_config.json", '{"transformer_task": "fill-mask"}', "sets transformer_task"),
        ("sentence_xlnet_config.json", '{"model_args": {"add_pooling_layer": true}}', "sets model_args"),
        ("config_sentence_transformers.json", '{"model_type": "SparseEncoder"}', "sets model_type"),
    ],
)
def test_a_faulty_model_is_explained(tmp_path, file, content, message):
    write_encoder(tmp_path, WORDS, VECTORS, pooling={"pooling_mode": "mean"})
    (tmp_path / file).write_text(content) if content else (tmp_path / file).unlink()
    with pytest.raises(LlmeError, match=message):
        encode(find_model(Encoder(model=tmp_path)), ["cat"])


def test_a_missing_extra_is_named(world, monkeypatch):
    monkeypatch.setattr(files_module, "find_spec", lambda name: None)
    with pytest.raises(LlmeError, match=r"pip install 'llme-dask\[encoder\]'"):
        find_model(Encoder(model=world[1]))


def test_an_encoder_is_a_source_for_the_first_words_and_leaves_their_order(world, tmp_path, scheduler):
    sources, folder = world
    options = {"method": "conc", "align": False, "scheduler": scheduler}
    plain = llme_dask.run(sources, tmp_path, **options)
    first = llme_dask.run(sources, tmp_path, encoder=folder, encoder_words=120, **options)
    more = llme_dask.run(sources, tmp_path, encoder=folder, encoder_words=200, **options)
    assert list(more.words) == list(plain.words)
    assert [stage_of(result, "encode")["encoded"] for result in (first, more)] == [120, 80]
    own = more[list(more.words)][:, -15:]
    expected = encode(find_model(Encoder(model=folder)), list(more.words)[:200])
    np.testing.assert_allclose(unit_rows(own[:200]), unit_rows(expected), atol=2e-3)
    assert not own[200:].any()


def test_changed_weights_are_encoded_again(world, tmp_path, scheduler):
    words, vectors = make_tables(share=1)[2]
    results = []
    for sign in (1, -1):
        write_encoder(tmp_path / "model", words, sign * vectors)
        options = {"method": "avg", "encoder": tmp_path / "model", "scheduler": scheduler}
        results.append(llme_dask.run(world[0], tmp_path / "out", **options))
    assert len({result.manifest["sources"][-1]["encoder"]["revision"] for result in results}) == 2
    assert stage_of(results[1], "encode")["encoded"] == len(results[1])


def test_an_encoder_improves_the_default_method_from_the_command_line(world, tmp_path, scheduler):
    (sources, folder), (words, vectors) = world, make_tables(share=1)[2]
    common = ["run", *sources, "--out", str(tmp_path), "--dim", "8", "--neighbours", "10", "--scheduler", scheduler]
    likeness = []
    for more in ([], ["--encoder", folder, "-s", "mini", "weight=2"]):
        assert (outcome := CliRunner().invoke(main, common + more)).exit_code == 0, outcome.output
        result = llme_dask.load(tmp_path)
        known = [row for row, word in enumerate(words) if word in result]
        ours, theirs = result[[words[row] for row in known]], unit_rows((vectors - vectors.mean(axis=0))[known])
        likeness.append(np.corrcoef((ours @ ours.T).ravel(), (theirs @ theirs.T).ravel())[0, 1])
    assert likeness[1] > likeness[0] + 0.03
    assert (result.manifest["sources"][-1]["name"], result.manifest["sources"][-1]["weight"]) == ("mini", 2)


def test_an_encoder_shapes_a_word_without_attesting_it():
    influence = Influence((1.0, 1.0, 1.0), (1.0, 1.0, 1.0), (0.0, 0.0, 0.0), encoders=1)
    present = np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]], bool)
    np.testing.assert_allclose(influence.attestation(present), [1.5, 1.5, 3, 3])
    np.testing.assert_allclose(influence.shares(present)[:2], [[1, 0, 0], [0.5, 0, 0.5]])
    assert influence.sole_source(present).tolist() == [0, -1, -1, -1]


def test_a_config_file_names_encoders_and_links_relative_to_itself(tmp_path):
    (tmp_path / "models/own").mkdir(parents=True)
    config = tmp_path / "llme.toml"
    config.write_text('links = "a.csv"\nencoder = ["owner/own", {model = "models/own", weight = 2}]')
    settings = make_job(["own.txt"], "out", config=config).settings
    assert settings.links == [str(tmp_path / "a.csv")]
    assert [(each.model, each.name, each.weight) for each in settings.encoder] == [
        ("hf://owner/own", "own-2", 1),
        (str(tmp_path / "models/own"), "own-3", 2),
    ]


def test_the_flow_takes_one_encoder_or_several():
    from llme_dask.flows.full import full

    for given in ("owner/a", ["owner/a", {"model": "owner/b", "weight": 2}]):
        options = full.validate_parameters({"encoder": given, "links": "/a.csv"})
        settings = make_job(["x"], "out", encoder=options["encoder"], links=options["links"]).settings
        assert (settings.encoder[0].model, settings.links) == ("hf://owner/a", ["/a.csv"])
    assert '"type": "string"' in json.dumps(full.parameters.properties["encoder"])


def test_extend_gives_vectors_to_words_and_phrases_that_no_source_has(tmp_path, scheduler):
    (words, true), _, known = make_tables(600, share=1)
    write_encoder(tmp_path / "model", *known)
    target, out = write_source(tmp_path / "target.txt", words[:550], true[:550]), str(tmp_path / "out.parquet")
    (tmp_path / "words.txt").write_text("\n".join([*words[540:], "w1 w2"]))
    common = ["extend", target, "--encoder", str(tmp_path / "model"), "-o", out, "--mapper", "ridge"]
    assert "--words" in CliRunner().invoke(main, common).output
    outcome = CliRunner().invoke(main, [*common, "--words", str(tmp_path / "words.txt"), "--scheduler", scheduler])
    assert outcome.exit_code == 0, outcome.output
    found = dict(zip(*formats.read_table(as_source(out)), strict=True))
    assert set(found) == {*words, "w1 w2"}
    predicted = unit_rows(np.array([found[word] for word in words[550:]]))
    assert (predicted * unit_rows(true[550:])).sum(axis=1).mean() > 0.8


@pytest.mark.parametrize(("words", "dims", "fitted"), [(300, (12, 9), 21), (12, (12, 9), 11)])
def test_the_default_dimension_fits_the_sources(tmp_path, scheduler, caplog, words, dims, fitted):
    caplog.set_level("INFO", "llme")
    sources = write_sources(tmp_path, make_tables(words, dims, share=1))
    assert llme_dask.run(sources, tmp_path / "out", scheduler=scheduler).dim == fitted
    assert f"The sources give {fitted} dimensions" in caplog.text
    with pytest.raises(LlmeError, match="--dim 300"):
        llme_dask.run(sources, tmp_path / "out", dim=300, scheduler=scheduler)


def test_encoders_and_links_are_in_the_plan(world, tmp_path):
    (sources, folder), links = world, str(tmp_path / "links.csv")
    (tmp_path / "links.csv").write_text("w1,w2\n")
    outcome = CliRunner().invoke(main, ["plan", *sources, "--encoder", folder, "--links", links, "--json"])
    assert {"encode", "links", "follow"} <= json.loads(outcome.stdout).keys()
    with pytest.raises(LlmeError, match="the encode stage needs"):
        llme_dask.run(sources, tmp_path / "out", encoder=folder, memory="700MiB")
