from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from unskew.head import Head
from unskew.support.arrays import unit

DIMENSION = 6


@st.composite
def heads_and_embeddings(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    sizes = draw(st.lists(st.integers(1, 5), min_size=2, max_size=5))
    banks = [unit(random.normal(size=(size, DIMENSION))) for size in sizes]
    head = Head.from_banks([str(index) for index in range(len(sizes))], banks, draw(st.sampled_from([1, 10, 120])))
    if draw(st.booleans()):
        head = head.projected(*random.normal(size=(2, DIMENSION, DIMENSION)))
    offsets, temperature = random.normal(size=len(sizes)), draw(st.floats(0.2, 5))
    head = replace(head, offsets=offsets, temperature=temperature, normalise=draw(st.booleans()))
    return head, random.normal(size=(4, DIMENSION))


@given(heads_and_embeddings())
def test_logits_follow_the_formula(case):
    head, embeddings = case
    for x, logits in zip(embeddings, head.logits(embeddings), strict=True):
        x = x if head.image_matrix is None else head.image_matrix @ x
        x = x / np.linalg.norm(x) if head.normalise else x
        banks = np.split(head.bank, np.cumsum(head.sizes)[:-1])
        pooled = np.array([logsumexp(head.scale * (bank @ x)) - np.log(len(bank)) for bank in banks])
        np.testing.assert_allclose(logits, pooled / head.temperature + head.offsets, atol=1e-6)


@given(heads_and_embeddings(), st.sampled_from([0, 1e-20, 1, 1e6]))
def test_probabilities_sum_to_one_for_an_embedding_of_any_length(case, length):
    head, embeddings = case
    probabilities = head.probabilities(length * embeddings)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), head.predict(length * embeddings))


@given(heads_and_embeddings())
def test_a_class_gains_nothing_from_repeating_its_vectors(case):
    head, embeddings = case
    sizes = head.sizes.copy()
    sizes[0] *= 2
    repeated = replace(head, bank=np.concatenate([head.bank[: head.sizes[0]], head.bank]), sizes=sizes)
    np.testing.assert_allclose(repeated.logits(embeddings), head.logits(embeddings), atol=1e-6)


@given(heads_and_embeddings(), st.integers(0, 1))
def test_the_margins_gradient_matches_finite_differences(case, target):
    head, (x, *_) = case

    def margins(embeddings):
        logits = head.logits(embeddings)
        return logits[:, target] - np.delete(logits, target, axis=1).max(axis=1)

    step = 1e-6 * np.eye(DIMENSION)
    expected = (margins(x + step) - margins(x - step)) / 2e-6
    assert head.margin_gradient(x, target) == pytest.approx(expected, rel=1e-3, abs=1e-3)
