import numpy as np
import onnx_ir as ir
import pytest
from io_samples import too_large_to_read_whole, weighted, write

from nbpasses import io
from nbpasses.errors import RuleError

FLOAT = ir.DataType.FLOAT


def never():
    raise AssertionError("computed")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4", "uint2", "bool", "complex64"])
@pytest.mark.parametrize("rows", [0, 3, 9001])
def test_reshaped_and_deferred_tensors_keep_their_elements(dtype, rows):
    array = (np.arange(rows * 3) % 2).astype(dtype).reshape(3, rows).T
    stored = ir.tensor(array)
    for tensor in (stored, io.deferred(lambda: array, stored.dtype, array.shape)):
        view = io.reshaped(tensor, [3, rows])
        assert view.numpy().dtype == array.dtype
        np.testing.assert_array_equal(np.asarray(view), array.reshape(3, rows))
        assert (view.tobytes(), view.nbytes) == (stored.tobytes(), stored.nbytes)
        assert io.same_bytes(tensor, stored)


def test_strings_keep_trailing_zero_bytes():
    tensor = ir.StringTensor([b"a\0", b"b"], shape=ir.Shape([2]))
    assert io.reshaped(tensor, [2, 1]).numpy().tolist() == [[b"a\0"], [b"b"]]
    assert not io.same_bytes(tensor, ir.StringTensor([b"a", b"b"], shape=ir.Shape([2])))


def test_a_shape_of_another_size_is_refused():
    with pytest.raises(ValueError, match="cannot take the shape"):
        io.reshaped(ir.tensor([1, 2]), [3])


def test_a_deferred_tensor_is_not_computed_until_it_is_read():
    tensor = io.reshaped(io.deferred(never, FLOAT, [2048]), [2, 1024])
    assert io.is_deferred(tensor)
    assert io.fingerprint(tensor) != io.fingerprint(io.deferred(never, FLOAT, [2, 1024]))
    source = io.load(weighted())
    (copy := source.to_ir()).graph.initializers["a"].const_value = io.reshaped(tensor, [2048])
    assert io.load(source.with_ir(copy).public_ir()).nbytes > 2 * 8192


@pytest.mark.parametrize(("size", "expected"), [(2, 1), (2048, 2)])
def test_only_a_small_result_is_kept(size, expected):
    calls = []
    tensor = io.deferred(lambda: calls.append(1) or np.zeros(size, "f"), FLOAT, [size])
    tensor.numpy(), tensor.tobytes()
    assert len(calls) == expected


@pytest.mark.parametrize("array", [np.zeros(2, "d"), np.zeros(3, "f")])
def test_a_computation_must_give_what_it_announced(array):
    with pytest.raises(RuleError, match=r"announced as float32\[2\]"):
        io.deferred(lambda: array, FLOAT, [2]).numpy()


def test_equality_is_exact_and_does_not_stop_at_the_sample(tmp_path):
    source = io.load(write(too_large_to_read_whole(), tmp_path / "model.onnx"))
    stored = source.tensor(source.skeleton.graph.initializer[0])
    array = stored.numpy().copy()
    assert io.fingerprint(stored) == io.fingerprint(ir.tensor(array))
    assert io.same_bytes(stored, ir.tensor(array))
    array[-1000] += 1
    assert io.fingerprint(stored) == io.fingerprint(ir.tensor(array))
    assert not io.same_bytes(stored, ir.tensor(array))
    assert not io.same_bytes(ir.tensor([0.0]), ir.tensor([-0.0]))
    assert not io.same_bytes(ir.tensor([0.0]), ir.tensor([[0.0]]))


@pytest.mark.parametrize("name", ["a", "c"])
def test_an_array_cannot_change_its_tensor(name):
    tensor = io.load(weighted()).to_ir().graph.initializers[name].const_value
    array = tensor.numpy()
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 7
    array.shape = (1, -1)
    assert tensor.numpy().ndim == 1
