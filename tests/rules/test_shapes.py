import pytest
from support import ops, optimized, parse, reasons

SIZES = {"N": (0, 1, 2), "L": (0, 1, 3), "M": (1, 3)}
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] four = {4},
    int64[1] rest = {-1}, int64 first = {0}, int64 second = {1}>"""
DIMS = "s = Shape(x)  n = Gather(s, zero)  l = Gather(s, one)"


def left(body, inputs="float[N,L,4] x", output="float[] y"):
    model = parse(f"g ({inputs}) => ({output}) {CONSTANTS} {{ {body} }}")
    model.graph.output[0].type.tensor_type.shape.SetInParent()
    return optimized(model, dims={k: v for k, v in SIZES.items() if k in inputs})


@pytest.mark.parametrize(
    "target",
    [
        "t = Concat<axis=0>(n, l, two, two)",
        "t = Concat<axis=0>(n, rest)",
        "m = Mul(n, l)  t = Concat<axis=0>(m, four)",
        "t = Concat<axis=0>(n, l, rest, two)",
    ],
)
def test_a_target_becomes_a_constant_and_holds_for_empty_inputs(target):
    report = left(f"{DIMS} {target} y = Reshape<allowzero = {int('Mul' in target)}>(x, t)")
    assert ops(report.model) == ["Reshape"]


def test_a_target_that_minus_one_cannot_say_for_an_empty_batch_stays():
    report = left(
        f"{DIMS} m = Mul(l, four)  t = Concat<axis=0>(n, m)  y = Reshape<allowzero=1>(x, t)"
    )
    assert reasons(report, "make_reshape_target_constant") == ["dynamic-target"]


def test_a_size_that_may_be_zero_is_not_taken_for_the_size_that_it_would_copy():
    report = left(
        f"{DIMS} t = Concat<axis=0>(l, n, four)  r = Reshape(x, t)  y = Shape(r)",
        output="int64[] y",
    )
    assert "Reshape" in ops(report.model)


@pytest.mark.parametrize(("allowzero", "expected"), [(0, ["Transpose"]), (1, None)])
def test_a_size_with_nothing_to_copy_is_not_zero(allowzero, expected):
    report = left(
        f"""s = Shape(x)  n = Gather(s, zero)  l = Gather(s, two)
        stack = Concat<axis=0>(rest, l, four)  a = Reshape(x, stack)
        b = Transpose<perm = [0, 2, 1]>(a)
        apart = Concat<axis=0>(n, two, four, l)  y = Reshape<allowzero = {allowzero}>(b, apart)""",
        "float[N,2,L,4] x",
    )
    assert ops(report.model) == expected if expected else "Reshape" in ops(report.model)


@pytest.mark.parametrize("in_branch", [False, True])
def test_a_sum_of_sizes_is_known_not_to_be_zero_unless_only_a_branch_says_so(in_branch):
    reshape = "r = Reshape(all, target)"
    branch = f"""p = If(c) <then_branch = a () => (float[1,?] r) {{ {reshape} }},
        else_branch = b () => (float[1,?] v) {{ v = Unsqueeze(all, zero) }}>"""
    report = left(
        f"""all = Concat<axis=0>(past, x)  total = Shape(all)  target = Concat<axis=0>(one, total)
        {branch if in_branch else f"{reshape}  p = Sin(r)"}
        some = Greater(total, zero)  factor = Cast<to=1>(some)  y = Add(p, factor)""",
        "bool c, float[L] past, float[N] x",
    )
    assert ("Greater" in ops(report.model)) == in_branch


def test_a_minus_one_beside_a_real_zero_is_unknown_but_the_same_for_equal_shapes():
    report = left(
        f"""{DIMS} t = Concat<axis=0>(n, rest, two, two)  u = Sin(x)
        a = Reshape<allowzero = 1>(x, t)  b = Reshape<allowzero = 1>(u, t)
        p = Shape(a)  q = Shape(b)  gap = Sub(p, q)  y = Concat<axis=0>(gap, p)""",
        output="int64[] y",
    )
    assert ops(report.model).count("Reshape") == 1
    assert "Sub" not in ops(report.model)


def test_a_product_tells_that_its_inner_sizes_agree():
    report = left(
        "p = MatMul(a, b)  k = Shape<start=1>(a)  f = Cast<to=1>(k)  y = Mul(p, f)",
        "float[N,M] a, float[3,L] b",
    )
    assert "Shape" not in ops(report.model)


def test_what_only_a_branch_implies_is_not_used_outside_it():
    report = left(
        """p = If(c) <then_branch = a () => (float[N,2] u) { u = MatMul(x, w) },
                      else_branch = b () => (float[N,M] v) { v = Relu(x) }>
           k = Shape<start=1>(x)  f = Cast<to=1>(k)  y = Mul(p, f)""",
        "bool c, float[N,M] x, float[3,2] w",
    )
    assert "Shape" in ops(report.model)


def test_equal_expressions_are_computed_once():
    report = left(
        f"""{DIMS} a = Add(l, one)  b = Mul(a, n)  c = Mul(n, l)  d = Add(n, c)
        y = Sub(b, d)""",
        output="int64[] y",
    )
    assert ops(report.model) == []


def test_arithmetic_on_an_integer_input_may_overflow_and_is_left_alone():
    model = parse("""g (int64[1] k) => (bool[1] y) <int64[1] one = {1}> {
        next = Add(k, one)  y = Greater(next, k) }""")
    assert ops(optimized(model, given={"k": [[2**63 - 1], [0]]}).model) == ["Add", "Greater"]


@pytest.mark.parametrize("where", ["value_info", "output"])
def test_a_stale_declared_shape_is_not_believed(where):
    stale = "float[1,3] t"
    model = parse(f"""g (float[N,3] x) => (int64[2] y{f", {stale}" * (where == "output")})
        {f"<{stale}>" * (where == "value_info")}
        {{ u = Relu(x)  t = Identity(u)  y = Shape(t) }}""")
    result = optimized(model).model
    assert "Shape" in ops(result)
    assert not any(info.type.tensor_type.shape.dim for info in result.graph.value_info)


@pytest.mark.parametrize(("read", "sizes"), [("t", ["", "L", 4]), ("x", [1, "L", 5])])
def test_only_the_false_sizes_of_an_output_that_nodes_read_are_corrected(read, sizes):
    model = parse(f"""g (float[N,L,4] x) => (float[1,L,5] t, float[N,L,4] y)
        {{ u = Relu(x)  t = Identity(u)  y = Sin({read}) }}""")
    dims = optimized(model, runs=False).model.graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_value or dim.dim_param for dim in dims] == sizes


def test_a_dimension_name_that_is_proven_wrong_is_left_out():
    model = parse("""g (float[N] x) => (float[M] y) <float[N] a, float[N] twice> {
        a = Sin(x)  b = Identity(a)  twice = Concat<axis = 0>(b, b)  y = Neg(twice) }""")
    declared = optimized(model).model.graph.value_info
    assert [info.name for info in declared if info.type.tensor_type.shape.dim] == ["a"]


def declared_sizes(model):
    shapes = {info.name: info.type.tensor_type.shape for info in model.graph.value_info}
    return {name: [dim.dim_value for dim in s.dim] for name, s in shapes.items() if s.dim}


def test_sizes_that_stand_in_for_declared_ones_of_a_resize_are_declared_too():
    model = parse("""g (float[N] x, float[N,2] image) => (float[N] t, float[?,?] y)
        <int64[1] four = {4}, int64[1] rows> {
        first = Shape(x)  t = ConstantOfShape(first)  rows = Shape<end = 1>(image)
        sizes = Concat<axis = 0>(rows, four)  y = Resize(image, "", "", sizes) }""")
    report = optimized(model, runs=False, only="reuse_equal_shape")
    assert declared_sizes(report.model) == {"first": [1]}


def test_an_unproven_size_is_left_out_where_a_branch_comes_to_copy_its_value():
    model = parse("""g (bool c, float[2,N] x, int64[2] target) => (float[?,?] y) <float[2,4] t> {
        t = Reshape(x, target)
        y = If(c) <then_branch = a () => (float[?,?] p) { p = Neg(x) },
            else_branch = b () => (float[?,?] q) { q = Cast<to = 1>(t) }> }""")
    assert declared_sizes(optimized(model, runs=False).model) == {"t": [0, 0]}
