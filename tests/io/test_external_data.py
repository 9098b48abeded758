"""External data is found where it belongs, and nowhere else."""

import os

import onnx
import onnx_ir as ir
import pytest
from io_samples import link, referring_to, refusal, weighted, weights_of, write

from nbpasses import io

DATA = bytes(range(256)) * 32


@pytest.mark.parametrize("one_file", [True, False])
@pytest.mark.parametrize("opened", [lambda path: path, str, ir.load], ids=["path", "str", "ir"])
def test_data_in_one_file_or_many_follows_the_model(one_file, opened, tmp_path, monkeypatch):
    options = {"all_tensors_to_one_file": one_file, "size_threshold": 0}
    path = write(weighted(), tmp_path / "in" / "model.onnx", "data", **options)
    monkeypatch.chdir(path.parent)
    source = io.load(opened(path.relative_to(path.parent)))
    monkeypatch.chdir(tmp_path)
    assert weights_of(source.save("out.onnx")) == weights_of(weighted())
    assert sorted(os.listdir()) == ["in", "out.onnx", "out.onnx.data"]


def test_data_in_a_subfolder_of_a_linked_folder(tmp_path):
    referring_to("sub/data", tmp_path / "real" / "model.onnx", offset=3)
    (tmp_path / "real" / "sub").mkdir()
    (tmp_path / "real" / "sub" / "data").write_bytes(b"abc" + DATA)
    link(tmp_path / "alias", tmp_path / "real")
    assert weights_of(io.load(tmp_path / "alias" / "model.onnx").to_proto()) == {"w": DATA}


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("opened", [str, ir.load], ids=["path", "ir"])
def test_the_hugging_face_cache(shared, opened, tmp_path):
    repo = tmp_path / "models--org--name"
    referring_to("model.onnx_data", repo / "blobs" / "1111")
    stored = tmp_path / "blobs" / "ab" / ("ab" * 32) if shared else repo / "blobs" / "2222"
    stored.parent.mkdir(parents=True, exist_ok=True)
    stored.write_bytes(DATA)
    if shared:
        link(repo / "blobs" / "2222", stored)
    path = repo / "snapshots" / "revision" / "onnx" / "model.onnx"
    link(path, "../../../blobs/1111")
    link(path.with_name("model.onnx_data"), "../../../blobs/2222")
    source = io.load(opened(path))
    before = (repo / "blobs" / "1111").read_bytes()
    assert weights_of(source.save(path)) == {"w": DATA}
    assert (repo / "blobs" / "1111").read_bytes() == before


@pytest.fixture
def outside(tmp_path):
    (path := tmp_path / "private").write_bytes(DATA)
    return path


@pytest.mark.parametrize("location", ["{}", "../private", "a/../../private", "..\\private", "C:x"])
@pytest.mark.parametrize("opened", [str, ir.load], ids=["path", "ir"])
def test_a_path_out_of_the_folder(location, opened, outside, tmp_path):
    path = referring_to(location.format(outside), tmp_path / "m" / "model.onnx")
    assert "not a relative path inside the model's folder" in refusal(opened(path))


@pytest.mark.parametrize("folder", ["m", "repo/snapshots/revision"])
def test_a_planted_link(folder, outside, tmp_path):
    link(tmp_path / "repo" / "blobs", tmp_path)
    link(tmp_path / folder / "file", outside)
    link(tmp_path / folder / "folder", tmp_path)
    link(tmp_path / folder / "blob", tmp_path / "repo" / "blobs" / "private")
    for location in ("file", "folder/private", "blob"):
        path = referring_to(location, tmp_path / folder / "model.onnx")
        assert "a link that leads outside" in refusal(path)


def test_a_planted_hard_link(outside, tmp_path):
    path = referring_to("data", tmp_path / "m" / "model.onnx")
    os.link(outside, path.with_name("data"))
    assert "hard link" in refusal(path)


@pytest.mark.parametrize("place", ["attribute", "sparse", "training"])
def test_every_place_for_a_tensor_is_guarded(place, outside, tmp_path):
    path = referring_to("../private", tmp_path / "m" / "model.onnx")
    model = onnx.load(path, load_external_data=False)
    tensor = model.graph.initializer.pop()
    model.graph.input.add(name="w")
    if place == "attribute":
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("t", [tensor]))
    elif place == "sparse":
        model.graph.sparse_initializer.add(values=tensor)
    else:
        model.training_info.add().algorithm.initializer.append(tensor)
    path.write_bytes(model.SerializeToString())
    assert "not a relative path" in refusal(path)


def test_a_model_cannot_name_the_weights_of_another(tmp_path):
    other = io.load(weighted())
    assert "does not exist" in refusal(referring_to(next(iter(other.weights)), tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("content", "entries", "cause"),
    [
        (None, {}, "'data' does not exist"),
        (DATA[:-1], {}, "too short: it has 8,191 bytes"),
        (DATA, {"offset": 1}, "too short"),
        (DATA, {"offset": -1}, "negative offset"),
        (DATA, {"offset": "x"}, "not a number"),
        (DATA, {"length": 4}, "holds 4 bytes"),
        (b"version https://git-lfs.github.com/spec/v1\n", {}, "Git LFS pointer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_data_that_is_short_or_missing(content, entries, cause, tmp_path):
    if content:
        (tmp_path / "data").write_bytes(content)
    assert cause in refusal(referring_to("data", tmp_path / "model.onnx", **entries))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "data")
    assert "not a file" in refusal(referring_to("data", tmp_path / "model.onnx"))


def test_a_proto_without_its_data(tmp_path):
    path = write(weighted(), tmp_path / "model.onnx", "data")
    assert "give the model's path" in refusal(onnx.load(path, load_external_data=False))
