from collections import Counter

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.feature_extraction.text import TfidfVectorizer

from nightmill.tasks.films import flows
from nightmill.tasks.films.inputs import text
from nightmill.tasks.films.maths import bag, rouge, seq2seq, terms, weighing
from nightmill.tasks.films.records import TextShard


def test_cleaning_drops_markup_links_and_width():
    assert text.clean("<p>ＡＢＣ&amp;警察 https://a.b/c?d=1</p>") == "abc&警察"
    assert text.clean("007 大战 Dr. No！", chinese_only=True) == "大战"


@pytest.mark.parametrize("cell", ["", " ", "……", "123", "暂无简介", "N/A", "No overview found."])
def test_placeholders_are_no_text(cell):
    assert text.clean(cell) == ""


def test_both_languages_are_cut_into_words_without_stop_words():
    assert text.segment(text.clean("警察的朋友 meets the Thief")) == [
        "警察",
        "朋友",
        "meets",
        "thief",
    ]


def test_a_word_is_known_when_seen_more_than_three_times():
    counts = Counter(rare=3, known=4, common=9)
    assert text.known_words(counts, 10) == [*text.MARKS, "common", "known"]


@pytest.mark.parametrize(
    "cell",
    ["剧情|Sci Fi", "剧情 / sci  fi / 未知", "剧情、Sci Fi", "剧情，Sci Fi；", "['剧情', 'Sci Fi']",
     "[{'id': 1, 'name': '剧情'}, {\"name\": \"Sci Fi\", 'id': 2}]"],
)  # fmt: skip
def test_lists_are_read_however_they_are_joined(cell):
    assert text.names(cell) == ["剧情", "sci fi"]


def test_a_slash_between_n_and_a_separates_names_unless_it_stands_alone():
    assert text.names("Action/Adventure") == ["action", "adventure"]
    assert text.names("N/A") == text.names("-") == []


def test_terms_weigh_as_scikit_learns_character_pairs_do():
    texts = ["警察抓小偷", "小偷小偷跑了", "", "警察跑了", "了"]
    counts = terms.of_texts(texts).counts()
    idf = 1 + np.log(6 / (1 + np.bincount(counts.indices)))
    ours = terms.tf_idf(counts, idf)
    theirs = TfidfVectorizer(analyzer="char", ngram_range=(1, 2), sublinear_tf=True).fit_transform(
        texts
    )
    np.testing.assert_allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-6)


def test_english_words_meet_at_their_stems():
    story, stories, universe, university = terms.of_texts(
        ["story stories universe university"]
    ).tokens
    assert story == stories != universe != university


def test_the_weights_are_those_that_a_general_optimiser_finds():
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(3, 200, 20))  # (signal, link, candidate)
    truth = np.tensordot([0.8, 2, 0.4], signals, 1) + rng.gumbel(size=(200, 20))
    wanted = truth == truth.max(axis=1, keepdims=True)

    def loss(logs):
        scores = np.tensordot(np.exp(logs[0] + np.append(0, logs[1:])), signals, 1)
        return weighing._PRIOR / 2 * logs @ logs - log_softmax(scores, axis=1)[wanted].sum()

    link = np.arange(200).repeat(20)
    ours = weighing.fit(signals.reshape(3, -1), link, np.ones(4000), wanted.ravel())
    np.testing.assert_allclose(ours, np.exp(minimize(loss, np.zeros(3)).x[1:]), rtol=1e-3)


def test_the_written_out_gradient_equals_autograds():
    views = np.random.default_rng(0).standard_normal((12, 7)).astype(np.float32)
    tensor = torch.tensor(views, requires_grad=True)
    units = torch.nn.functional.normalize(tensor)
    logits, truth = units[0::2] @ units[1::2].T / bag.TEMPERATURE, torch.arange(6)
    loss = sum(torch.nn.functional.cross_entropy(one, truth) for one in (logits, logits.T)) / 2
    loss.backward()
    ours, slopes = bag.contrast(views)
    assert ours == pytest.approx(loss.item(), rel=1e-5)
    np.testing.assert_allclose(slopes / 6 / bag.TEMPERATURE, tensor.grad, atol=1e-5)


def test_two_halves_share_no_token_and_stay_within_their_text():
    starts = np.array([0, 1, 1, 400, 1000])
    texts = terms.Terms(np.arange(1000, dtype=np.uint64), np.arange(1000, dtype=np.int32), starts)
    rows = np.array([3, 1, 0, 2])
    tokens, bounds = bag.halves(texts, rows, np.random.default_rng(0))
    assert len(set(tokens)) == len(tokens) == pytest.approx(700, abs=50)
    for view, words in enumerate(np.split(tokens, bounds[1:-1])):
        assert set(words) <= set(range(starts[rows[view // 2]], starts[rows[view // 2] + 1]))


def test_the_encoder_equals_torchs_packed_bidirectional_lstm():
    torch.manual_seed(0)
    encoder, both = seq2seq.BiLstm(30, 5, 4), torch.nn.LSTM(5, 4, bidirectional=True)
    reverse = {f"{name}_reverse": one for name, one in encoder.backwards.state_dict().items()}
    both.load_state_dict(encoder.forwards.state_dict() | reverse)
    texts = [np.random.default_rng(n).integers(4, 30, n, np.int32) for n in (3, 9, 1)]
    embedded = [encoder.embedding(torch.from_numpy(words)) for words in texts]
    states, (last, _) = both(torch.nn.utils.rnn.pack_sequence(embedded, enforce_sorted=False))
    states, lengths = torch.nn.utils.rnn.pad_packed_sequence(states)
    torch.testing.assert_close(encoder(texts), torch.cat(list(last), 1))
    torch.testing.assert_close(encoder(texts, pooled=True), states.sum(0) / lengths[:, None])


def test_rouge_of_a_worked_example():
    # Units 3 of 4 and 5; pairs 1 of 3 and 4; the longest common subsequence is "警察".
    scores = rouge.rouge(["tom 警察来"], ["警察抓 tom 了"])
    assert list(scores.values()) == pytest.approx([6 / 9, 2 / 7, 4 / 9])


@pytest.mark.parametrize("budget", [1, 900, 10**6])
def test_a_plan_trains_on_each_batch_once_an_epoch(budget):
    shards = [TextShard("a", 100, 2000), TextShard("b", 7, 100)]
    chunks = flows.plan(shards, 3, 8, budget, seed=1)
    ranges = [one for chunk in chunks for one in chunk]
    done = [(r.epoch, r.ids, batch) for r in ranges for batch in range(r.first, r.last)]
    assert sorted(done) == [
        (e, p, b) for e in range(3) for p, n in (("a", 13), ("b", 1)) for b in range(n)
    ]
    assert ranges[-1].reached == pytest.approx(3)
    assert len(chunks) >= min(len(done), 6300 / budget)
