import numpy as np
import pytest
import torch

from unskew.errors import UnskewError
from unskew.head import Head
from unskew_training.robust.loop import GroupDROLoss, LabelledFeed, Objective, Trainable, Trainer
from unskew_training.robust.models import ResidualLayer
from unskew_training.robust.search import GridPoint, GridSearch, for_a_head


def planted(sizes, seed):
    """Groups 0 to 3 are (class, attribute). The attribute's coordinate is far cleaner than the class's."""
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(4), sizes)
    embeddings = random.normal(0, 1, (len(groups), 8)) + 3
    embeddings[:, 0] += 3 * (groups // 2)
    embeddings[:, 1] += 8 * (groups % 2)
    return embeddings.astype(np.float32), groups // 2, groups


def blank_head(dimension=8):
    return Head.from_banks(["a", "b"], np.zeros((2, dimension)), scale=10)


def searched(method, **flags):
    (train, train_targets, train_groups), (val, val_targets, val_groups) = (
        planted([1470, 30, 30, 1470], seed=0),
        planted([150] * 4, seed=1),
    )
    layer, settings = (
        ResidualLayer(blank_head(), train),
        for_a_head(4000).overridden({"epochs": 8, "weight_decay": (0.003,)} | flags),
    )
    return GridSearch(
        layer.trainable(settings),
        LabelledFeed(layer.feed(train), train_targets),
        train_groups,
        LabelledFeed(layer.feed(val), val_targets),
        val_groups,
        settings.grid(method),
        settings.epochs,
        seed=0,
    )


def worst_group(head, sizes=(1000,) * 4, seed=2):
    embeddings, targets, groups = planted(sizes, seed)
    return min((head.predict(embeddings) == targets)[groups == group].mean() for group in range(4))


def test_groupdro_and_jtt_beat_erm_on_unseen_data_with_a_planted_bias():
    erm, jtt, groupdro = (worst_group(searched(method).run().model.head()) for method in ("erm", "jtt", "groupdro"))
    assert erm < 0.55
    assert jtt > 0.75
    assert groupdro > 0.85


def test_the_model_that_is_kept_is_the_one_with_the_best_validation_score():
    search = searched("groupdro", weight_decay=(1, 0.003), adjustment=(0,))
    outcome = search.run()
    scores = search.checkpoint.journal.scores
    assert outcome.chosen.worst_group == max(score.worst_group for score in scores) > scores[0].worst_group
    assert worst_group(outcome.model.head(), [150] * 4, seed=1) == pytest.approx(outcome.chosen.worst_group)
    assert [score.recipe for score in outcome.tried] == [GridPoint(weight_decay=w, adjustment=0) for w in (1, 0.003)]


def test_group_loss_follows_the_formula_with_an_absent_group():
    sizes, q = np.array([100, 4, 25]), np.full(3, 1 / 3)
    loss = GroupDROLoss(sizes, adjustment=2)
    means = np.array([2.0, 5.0, 0.0])
    for _ in range(3):
        losses = torch.tensor([1.0, 3.0, 5.0], requires_grad=True)
        total = loss(losses, torch.tensor([0, 0, 1]))
        q *= np.exp(0.01 * (means + 2 / np.sqrt(sizes)))
        q /= q.sum()
        assert total.item() == pytest.approx(q @ means)
    total.backward()
    assert losses.grad.tolist() == pytest.approx([q[0] / 2, q[0] / 2, q[1]])


def mixture_head():
    random = np.random.default_rng(0)
    banks = [random.normal(size=(3, 8)), random.normal(size=(5, 8))]
    return Head.from_banks(["a", "b"], banks, scale=5).projected(random.normal(size=(8, 8)), random.normal(size=(8, 8)))


def trained_probe(start, decay, epochs=5):
    embeddings, targets, _ = planted([50] * 4, seed=0)
    layer = ResidualLayer(start, embeddings)
    examples = LabelledFeed(layer.feed(embeddings), targets)
    run = Trainer(
        layer.trainable(for_a_head(4000).overridden({"batch_size": 32})), examples, Objective(), decay, seed=0
    )
    for epoch in range(epochs):
        run.train_epoch(epoch)
    return run.model.head(), torch.from_numpy(run.logits(examples)).softmax(1).numpy(), embeddings


def test_a_residual_layer_starts_as_the_head_that_it_was_given():
    head, _, embeddings = trained_probe(mixture_head(), decay=0, epochs=0)
    np.testing.assert_allclose(head.probabilities(embeddings), mixture_head().probabilities(embeddings), atol=1e-6)


def test_a_trained_layer_and_its_head_are_the_same_function():
    head, probabilities, embeddings = trained_probe(mixture_head(), decay=0.01)
    np.testing.assert_allclose(head.probabilities(embeddings), probabilities, atol=1e-4)
    np.testing.assert_array_equal(head.text_matrix, mixture_head().text_matrix)


def test_more_decay_stays_nearer_the_starting_head():
    start = mixture_head()
    heads = [trained_probe(start, decay)[0] for decay in (1, 0.001)]
    strong, weak = (np.linalg.norm(head.bank - start.bank) / head.temperature for head in heads)
    assert strong < weak / 5


def test_divergence_is_an_error_and_never_an_answer():
    with pytest.raises(UnskewError, match="diverged"):
        trained_probe(mixture_head(), decay=1e9)


@pytest.mark.parametrize(("count", "batch_size"), [(2, 64), (3, 2), (65, 64)])
def test_no_batch_is_a_single_image_which_batch_norm_refuses(count, batch_size):
    seen = []

    def feed(batches):
        seen.extend(batches)
        return (torch.randn(len(rows), 2) for rows in batches)

    trainable = Trainable(torch.nn.BatchNorm1d(2), "sgd", 0.1, batch_size)
    Trainer(trainable, LabelledFeed(feed, np.arange(count) % 2), Objective(), decay=0, seed=0).train_epoch(1)
    assert sorted(np.concatenate(seen)) == list(range(count))
