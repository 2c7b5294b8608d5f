"""Matrix products in int16 arithmetic, with float64 PyTorch as the reference."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.numerics import compute_relative_error
from tellapart.backends.cpu import int16

pytestmark = pytest.mark.usefixtures("two_threads")

CHANNEL_COUNTS = st.integers(8, 50).map(lambda pair_count: 2 * pair_count)


def compute_products(x, weight, dz):
    """Return a linear layer's output, input gradient and weight gradient."""
    return [
        int16.multiply_packed(x, int16.pack_transposed(weight)),
        int16.multiply_packed(dz, int16.pack_matrix(weight)),
        int16.multiply_transposed(dz, x),
    ]


def assert_products_match_reference(x, weight, dz, tolerance):
    products = compute_products(x, weight, dz)
    x, weight, dz = (matrix.double() for matrix in (x, weight, dz))
    for actual, expected in zip(products, [x @ weight.T, dz @ weight, dz.T @ x], strict=True):
        assert actual.shape == expected.shape
        assert compute_relative_error([actual], [expected]) < tolerance


@given(
    row_count=st.integers(1, 600),
    in_channels=CHANNEL_COUNTS,
    out_channels=CHANNEL_COUNTS,
    gradient_scale=st.sampled_from([1e-10, 1, 1e10]),
)
def test_products_of_random_shapes_match_reference(
    row_count, in_channels, out_channels, gradient_scale
):
    torch.manual_seed(0)
    x = torch.randn(row_count, in_channels)
    weight = torch.randn(out_channels, in_channels)
    dz = torch.randn(row_count, out_channels) * gradient_scale
    assert_products_match_reference(x, weight, dz, tolerance=3e-4)


@pytest.mark.parametrize(
    "create_matrix", [torch.ones, torch.eye], ids=["largest sum", "largest element"]
)
def test_parallel_vectors_do_not_overflow(create_matrix):
    x = create_matrix(300, 1280)
    assert_products_match_reference(x, -create_matrix(1280, 1280), x, tolerance=2e-3)


def test_zero_operand_gives_zero():
    zeros = torch.zeros(5, 16)
    for product in compute_products(zeros, torch.randn(16, 16), zeros):
        assert torch.equal(product, torch.zeros_like(product))


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_non_finite_value_reaches_the_output(value):
    x = torch.ones(5, 16)
    x[2, 3] = value
    for product in compute_products(x, torch.ones(16, 16), x):
        assert not product.isfinite().all()
