"""The problems that need files, against facts that their sources and the papers state."""

import numpy as np
import optax
import pytest
from skimage.feature import graycomatrix, graycoprops

import nmjax
from nmjax import problems
from nmjax.problems.textures import cooccurrence_features


@pytest.mark.parametrize(
    ("make", "weights", "biases", "rows", "test_rows"),
    [
        (problems.alphabet, 1830, 56, 26, None),
        (problems.numerals, 444, 16, 10, 10),
        (problems.brodatz, 224, 20, 120, 240),
        (problems.endoscopy, 540, 32, 1200, 16_288),
        (problems.pen_digits, 1300, 60, 7494, 3498),
    ],
)
def test_sizes(make, weights, biases, rows, test_rows):
    problem = make()
    matrices, vectors = zip(*nmjax.draw_starts(problem, 1), strict=True)
    assert (optax.tree.size(matrices), optax.tree.size(vectors)) == (weights, biases)
    assert len(problem.args[0]) == rows
    assert (problem.test and len(problem.test[0])) == test_rows
    assert (problem.args[1].sum(axis=1) == 1).all()


def test_the_share_of_normal_tissue_is_as_the_docs_say():
    assert problems.endoscopy().test[1][:, 0].mean() == pytest.approx(0.758, abs=5e-4)


def test_the_glyphs():
    letters = problems.alphabet().args[0].reshape(26, 7, 5)
    np.testing.assert_array_equal(letters[ord("L") - ord("A")], [[1, 0, 0, 0, 0]] * 6 + [[1] * 5])
    assert len(np.unique(letters, axis=0)) == 26
    numerals = problems.numerals()
    differences = (numerals.args[0] != numerals.test[0]).sum(axis=1)
    np.testing.assert_array_equal(differences, [10, 7, 8, 8, 8, 11, 14, 4, 11, 5])


@pytest.mark.parametrize(
    ("make", "rows", "inputs", "test_classes"),
    [
        (problems.cancer, 350, 9, [109, 65]),
        (problems.heart, 460, 35, [110, 120]),
        (problems.diabetes, 384, 8, [70, 122]),
    ],
)
def test_proben1_has_three_splits(make, rows, inputs, test_classes):
    splits = [make(split) for split in (1, 2, 3)]
    np.testing.assert_array_equal(splits[0].test[1].sum(axis=0), test_classes)
    assert {problem.args[0].shape for problem in splits} == {(rows, inputs)}
    assert len({problem.args[0].tobytes() for problem in splits}) == 3


@pytest.mark.parametrize(
    ("number", "rule", "held_out", "wrong_labels"),
    [
        (1, lambda a: (a[0] == a[1]) | (a[4] == 1), 308, 0),
        (2, lambda a: (a == 1).sum(axis=0) == 2, 263, 0),
        (3, lambda a: (a[4] == 3) & (a[3] == 1) | (a[4] != 4) & (a[1] != 3), 310, 6),
    ],
)
def test_the_monks_follow_their_rules(number, rule, held_out, wrong_labels):
    def true_class(x):
        attributes = np.split(x, np.cumsum([3, 3, 2, 3, 4]), axis=1)
        return rule(np.array([1 + values.argmax(axis=1) for values in attributes]))

    problem = problems.monks(number)
    (x, y), (test_x, test_y) = problem.args, problem.test
    assert set(np.unique(x)) == {-1, 1}
    assert np.sum(true_class(x) != y[:, 0]) == wrong_labels
    np.testing.assert_array_equal(true_class(test_x), test_y)
    assert len(test_x) == held_out
    assert len(np.unique(np.vstack([x, test_x]), axis=0)) == 432
    assert len(problems.monks(number, test="all").test[0]) == 432


def test_the_seed_picks_the_windows():
    first, again, other = (problems.brodatz(seed=seed).test[0] for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_batched_features_are_those_of_whole_matrices_taken_one_by_one():
    random = np.random.default_rng(0)
    lows = random.integers(0, 200, 12)
    windows = [random.integers(low, low + random.integers(1, 57), (16, 16)) for low in lows]
    windows = np.array([*windows, np.full((16, 16), 255), 255 * np.eye(16)], np.uint8)
    for window, features in zip(windows, cooccurrence_features(windows), strict=True):
        matrices = graycomatrix(window // 4, [1], np.arange(4) * np.pi / 4, 64, symmetric=True)
        names = "ASM", "correlation", "homogeneity", "entropy"
        expected = np.ravel([graycoprops(matrices, name) for name in names])
        np.testing.assert_allclose(features, expected, atol=1e-10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: problems.cancer(4), "`split`"),
        (lambda: problems.monks(0), "`number`"),
        (lambda: problems.monks(1, test="some"), "`test`"),
        (lambda: problems.brodatz(seed=-1), "`seed`"),
        (lambda: problems.alphabet(output_scale=-1), "`output_scale`"),
        (lambda: problems.pen_digits(goal=2), "fraction"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
