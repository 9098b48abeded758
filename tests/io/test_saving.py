"""A save is whole or leaves no trace, and a changed source never gives mixed weights."""

import os
import shutil
import stat
import sys

import onnx
import onnx_ir as ir
import pytest
from io_samples import (
    files,
    in_process,
    referring_to,
    too_large_to_read_whole,
    weighted,
    weights_of,
    write,
)

from nbpasses import io
from nbpasses.errors import ModelError, OptionError, SourceChangedError

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")
linux = pytest.mark.skipif(sys.platform != "linux", reason="measures through Linux")
layouts = pytest.mark.parametrize("location", [None, "model.onnx.data"])


@pytest.mark.parametrize("location", [None, "data"])
@pytest.mark.parametrize("external", [None, False, True, "weights.bin"])
def test_the_layout_is_the_source_s_unless_told(location, external, tmp_path):
    source = io.load(write(weighted(), tmp_path / "in" / "model.onnx", location))
    assert source.save(str(tmp_path / "m.onnx"), external) == tmp_path / "m.onnx"
    data = {None: location and "m.onnx.data", False: None, True: "m.onnx.data"}
    assert set(files(tmp_path)) == {"m.onnx", data.get(external, external)} - {None}
    assert weights_of(tmp_path / "m.onnx") == weights_of(weighted())


def test_external_data_is_aligned_and_the_same_every_time(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        path = io.load(too_large_to_read_whole()).save(tmp_path / name / "model.onnx", True)
    assert files(tmp_path / "a") == files(tmp_path / "b")
    second = onnx.load(path, load_external_data=False).graph.initializer[1]
    assert onnx.external_data_helper.ExternalDataInfo(second).offset == 37 * 65536


@pytest.mark.parametrize("name", ["", "../data", "a/b", "a\\b", "MODEL.onnx", 3])
def test_a_bad_name_for_the_data(name, tmp_path):
    with pytest.raises(OptionError, match="beside the model"):
        io.load(weighted()).save(tmp_path / "model.onnx", name)


@pytest.mark.parametrize(("name", "cause"), [("no/m.onnx", "does not exist"), (".", "a folder")])
def test_a_bad_target(name, cause, tmp_path):
    with pytest.raises(ModelError, match=cause):
        io.load(weighted()).save(tmp_path / name)
    assert not files(tmp_path)


@layouts
def test_saving_over_the_source(location, tmp_path):
    model = too_large_to_read_whole()
    source = io.load(path := write(model, tmp_path / "model.onnx", location))
    source.save(path)
    saved = files(tmp_path)
    assert weights_of(path) == weights_of(model)
    assert len(saved) == (2 if location else 1)
    with pytest.raises(SourceChangedError, match="run optimize again"):
        source.save(path)
    assert files(tmp_path) == saved


def test_onnx_ir_can_save_a_public_model_over_its_source(tmp_path):
    path = write(weighted(), tmp_path / "model.onnx", "data")
    ir.save(io.load(path).public_ir(), path, external_data="data")
    assert weights_of(path) == weights_of(weighted())


def test_a_small_source_is_not_needed_after_loading(tmp_path):
    source = io.load(path := write(weighted(), tmp_path / "model.onnx"))
    path.write_bytes(b"")
    assert source.to_proto() == weighted()


@layouts
@pytest.mark.parametrize("change", ["rewrite", "same time", "truncate", "delete"])
def test_a_source_that_changes(location, change, tmp_path):
    path = write(too_large_to_read_whole(), tmp_path / "in" / "model.onnx", location)
    source = io.load(path)
    changed = path.with_name(location or path.name)
    before = changed.stat()
    if change == "delete":
        changed.unlink()
    else:
        changed.write_bytes(bytes(0 if change == "truncate" else before.st_size))
    if change == "same time":
        if os.name != "posix":
            pytest.skip("Windows keeps no time of the last change but this one")
        os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    large, _, small = map(source.tensor, source.skeleton.graph.initializer)
    for read in (large.numpy, source.to_proto, lambda: source.save(tmp_path / "out.onnx")):
        with pytest.raises(SourceChangedError, match="run optimize again"):
            read()
    assert not files(tmp_path)
    assert small.numpy().shape == (1,)
    assert source.nbytes > 4_800_000


def test_a_source_that_changes_while_it_is_read(tmp_path):
    source = io.load(path := write(too_large_to_read_whole(), tmp_path / "model.onnx"))
    next(chunks := next(iter(source.weights.values())).chunks())
    write(too_large_to_read_whole(seed=1), path)
    with pytest.raises(SourceChangedError):
        list(chunks)


def test_saving_again_leaves_one_data_file(tmp_path):
    for seed in range(4):
        path = io.load(weighted(seed)).save(tmp_path / "model.onnx", True)
        assert weights_of(path) == weights_of(weighted(seed))
        assert len(files(tmp_path)) == 2
    io.load(weighted()).save(path)
    assert list(files(tmp_path)) == ["model.onnx"]


def test_data_that_another_model_may_use_is_kept(tmp_path):
    path = write(weighted(), tmp_path / "model.onnx", "shared.bin")
    (tmp_path / "model.onnx.data").write_bytes(b"not ours")
    io.load(weighted(1)).save(path, True)
    shutil.copy(path, tmp_path / "model.bak")
    io.load(weighted(2)).save(path, True)
    assert (tmp_path / "shared.bin").exists()
    assert (tmp_path / "model.onnx.data").read_bytes() == b"not ours"
    assert weights_of(tmp_path / "model.bak") == weights_of(weighted(1))
    assert weights_of(path) == weights_of(weighted(2))


@posix
def test_permissions_are_those_of_the_replaced_model(tmp_path):
    (path := write(weighted(), tmp_path / "model.onnx")).chmod(0o600)
    io.load(path).save(path, True)
    assert [stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()] == [0o600] * 2


@layouts
def test_an_interrupted_save(location, tmp_path):
    def interrupt():
        raise KeyboardInterrupt

    source = io.load(path := write(weighted(), tmp_path / "model.onnx", location))
    before, copy = files(tmp_path), source.to_ir()
    copy.graph.initializers["b"].const_value = io.deferred(interrupt, ir.DataType.FLOAT, [2048])
    with pytest.raises(KeyboardInterrupt):
        source.with_ir(copy).save(path)
    assert files(tmp_path) == before


@posix
@layouts
def test_a_full_disk_and_then_a_kill(location, tmp_path):
    write(weighted(), tmp_path / "model.onnx", location)
    before = files(tmp_path)
    done = in_process(
        """
        import os, resource, onnx_ir as ir
        from nbpasses import errors, io
        source = io.load("model.onnx")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        try:
            source.save("model.onnx")
        except errors.ModelError as error:
            print(error, len(os.listdir()), flush=True)
        copy = source.to_ir()
        die = io.deferred(lambda: os._exit(9), ir.DataType.FLOAT, [2048])
        copy.graph.initializers["b"].const_value = die
        source.with_ir(copy).save("model.onnx")
        """,
        tmp_path,
    )
    assert done.stdout == f"'model.onnx' cannot be written: File too large. {len(before)}\n"
    assert done.returncode == 9
    assert before.items() <= files(tmp_path).items()


@linux
def test_a_model_above_2_gb_under_a_cap_on_memory(tmp_path):
    size = 2**31 + 4096
    if shutil.disk_usage(tmp_path).free < 3 * size:
        pytest.skip("it needs 6 GB of free disk")
    referring_to("data", tmp_path / "model.onnx", count=size // 4)
    with open(tmp_path / "data", "wb") as file:
        file.seek(size - 4)
        file.write(b"last")
    with open(tmp_path / "junk.onnx", "wb") as file:
        file.truncate(size)
    done = in_process(
        """
        import dataclasses, resource
        from nbpasses import errors, io

        def counter(file, name):
            return next(int(line.split()[1]) for line in open(file) if line.startswith(name))

        cap = (counter("/proc/self/status", "VmData") << 10) + (100 << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        before = counter("/proc/self/io", "rchar")
        source = io.load("model.onnx")
        result = source.with_ir(source.to_ir())
        io.fingerprint(result.tensor(result.skeleton.graph.initializer[0]))
        assert result.nbytes > 2**31
        for attempt in (lambda: result.save("out.onnx", False), lambda: io.load("junk.onnx")):
            try:
                attempt()
            except errors.ModelError as error:
                print(error)
        assert counter("/proc/self/io", "rchar") - before < 1 << 20
        dataclasses.replace(result, external=False).save("out.onnx")
        """,
        tmp_path,
    )
    assert done.returncode == 0, done.stderr
    assert "at most 2 GB" in done.stdout
    assert "not an ONNX model" in done.stdout
    with open(data := tmp_path / "out.onnx.data", "rb") as file:
        data.unlink()
        file.seek(size - 4)
        assert file.read() == b"last"
