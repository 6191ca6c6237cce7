import numpy as np
import pytest
from sklearn.linear_model import Lasso

from ovlib.baselines.coder import ConvolutionalCoder, apply_max_pooling


def build_dictionary_matrix(coder, shape, code_shape):
    """Return one column per code: its filter at its position in a zero image."""
    columns, stride = np.zeros((*code_shape, *shape)), coder.stride
    for row, column, k in np.ndindex(code_shape):
        top, left = row * stride, column * stride
        columns[row, column, k, top : top + 2 * stride, left : left + 2 * stride] = coder.filters_[k]
    return columns.reshape(-1, np.prod(shape)).T


@pytest.mark.parametrize(("stride", "shape"), [(1, (6, 5, 4)), (2, (11, 8, 3)), (4, (20, 24, 3))])
def test_transform_minimizes_lasso_objective(stride, shape):
    rng = np.random.default_rng(stride)
    images = rng.normal(size=(30, *shape)).cumsum(axis=1).astype("f4")
    coder = ConvolutionalCoder(5, stride, 0.1, 5, 5).fit(images, rng)
    initial_codes = coder.transform(images[:1])[0]
    codes = coder.set_params(n_steps=1000).transform(images[:1])[0]
    matrix = build_dictionary_matrix(coder, shape, codes.shape)
    x = ((images[0] - coder.mean_) / coder.scale_).ravel()
    best = Lasso(0.1 / len(x), fit_intercept=False, positive=True, tol=1e-10, max_iter=10**5).fit(matrix, x)

    def compute_objective(z):
        return np.sum((x - matrix @ z.ravel()) ** 2) / 2 + 0.1 * z.sum()

    assert compute_objective(codes) == pytest.approx(compute_objective(best.coef_), rel=1e-5)
    assert compute_objective(initial_codes) - compute_objective(codes) < 0.1 * (
        compute_objective(0 * codes) - compute_objective(codes)
    )
    assert 0.6 < coder.step_ * np.linalg.norm(matrix, 2) ** 2 <= 1


def test_fit_recovers_generating_filters():
    rng = np.random.default_rng(0)
    true_filters = rng.normal(size=(3, 4, 4, 3))
    true_filters -= true_filters.mean(axis=(1, 2), keepdims=True)
    true_filters /= np.sqrt((true_filters**2).sum(axis=(1, 2, 3), keepdims=True))
    images = np.zeros((200, 16, 16, 3), "f4")
    for image in images:
        for top, left in 2 * rng.integers(7, size=(4, 2)):
            image[top : top + 4, left : left + 4] += true_filters[rng.integers(3)]
    coder = ConvolutionalCoder(24, 2, 0.5, 10, 40).fit(images, rng)
    assert np.einsum("ahwc,bhwc->ab", true_filters, coder.filters_).max(axis=1).min() > 0.9


@pytest.mark.parametrize("stride", [1, 2])
def test_apply_max_pooling_matches_window_maxima(stride):
    codes = np.random.default_rng(0).random((2, 5, 4, 3))
    pooled = apply_max_pooling(codes, stride)
    assert pooled.shape[1:3] == {1: (5, 4), 2: (3, 2)}[stride]
    for row, column in np.ndindex(pooled.shape[1:3]):
        window = codes[:, row * stride : row * stride + 2, column * stride : column * stride + 2]
        np.testing.assert_array_equal(pooled[:, row, column], window.max(axis=(1, 2)))
