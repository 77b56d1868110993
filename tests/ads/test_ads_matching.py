import numpy as np
import pandas as pd
import pytest

from nightmill import DataError, JobFailed
from nightmill.tasks.ads import demo
from nightmill.tasks.models import prediction
from nightmill.web.serving import ModelServer

LABELS = demo.CATEGORIES


def train(client, survey, **params):
    params = {"label": LABELS, "method": "bp"} | params
    return client.submit("ads.train", data=survey, **params).wait().result


def match(client, households, **params):
    rows = client.submit("ads.match", data=households, **params).wait().table("ad_matches")
    return rows[["record_id", "category", "score", "push"]]


def test_auto_beats_the_popular_categories_on_new_households(client):
    result = train(client, demo.survey(700), method="auto")
    f1 = {name: scores["micro_f1"] for name, scores in result["methods"].items()}
    assert set(f1) == {"bp", "logistic", "ensemble", "popular"}
    assert f1[result["method"]] == max(f1.values()) > f1["popular"] + 0.1
    new = demo.survey(1000, seed=5)
    rows = match(client, new.drop(columns=LABELS), id="户号")
    assert rows["record_id"].tolist() == new["户号"].repeat(6).tolist()
    assert rows["category"].tolist() == LABELS * 1000
    wanted, push = new[LABELS].to_numpy().ravel(), rows["push"].to_numpy()
    assert 2 * (wanted @ push) / (wanted.sum() + push.sum()) > f1[result["method"]] - 0.04


def test_never_and_nothing_are_no_categories_and_each_category_has_its_reach(client):
    survey = demo.survey(200)
    chosen = survey[LABELS].apply(lambda row: ";".join(row.index[row == 1]), axis=1)
    nothing = np.resize(["Never", "Nothing", "None of the above", "都不喜欢", "No"], 200)
    survey = survey.drop(columns=LABELS).assign(ads=chosen.where(survey.index % 4 > 0, nothing))
    assert train(client, survey, label="ads")["categories"] == sorted(LABELS)
    job = client.submit("ads.match", data=survey).wait()
    pushed = job.table("ad_matches").query("push == 1")
    reach = job.table("ad_reach").set_index("category").query("households > 0")
    assert reach["households"].to_dict() == pushed["category"].value_counts().to_dict()
    assert reach["mean_score"].to_dict() == pytest.approx(
        pushed.groupby("category")["score"].mean().to_dict(), abs=1e-4
    )
    assert reach["exclusive"].sum() == (pushed["record_id"].value_counts() == 1).sum()


def test_bp_is_8_7_6_and_the_order_of_rows_and_columns_changes_nothing(client):
    survey = demo.survey(300)
    assert train(client, survey)["network"] == "8-7-6"
    train(client, survey.sample(frac=1, random_state=0).iloc[:, ::-1], name="shuffled")
    assert match(client, survey).equals(match(client, survey, name="shuffled"))


def test_labels_may_be_words_or_one_multi_choice_column(client):
    survey = demo.survey(200)
    train(client, survey, label=sorted(LABELS))
    words = survey.assign(**{n: survey[n].map({1: "是", 0: "No "}) for n in LABELS})
    train(client, words, label=sorted(LABELS), name="words")
    chosen = survey[LABELS].apply(lambda row: "、".join(row.index[row == 1]) or "无", axis=1)
    train(client, survey.drop(columns=LABELS).assign(想看=chosen), label="想看", name="one")
    expected = match(client, survey)
    assert match(client, survey, name="words").equals(expected)
    assert match(client, survey, name="one").equals(expected)


def test_illegal_answers_are_dropped_and_counted(client):
    survey = demo.survey(200).assign(rent=np.arange(200) % 2, own=1 - np.arange(200) % 2)
    survey.loc[:2, "性别"] = ["男女", "男|女", "Male, Female"]
    survey.loc[[2, 3, 4], "年龄"] = [300, -1, 121]
    survey.loc[5, "own"] = 1
    survey["孩子性别"] = np.resize(["男", "女", "男,女"], 200)
    survey.loc[6, "行业"] = "教育;医疗"
    rules = {"range": ["年龄=0:120"], "single": ["rent,own", "行业"]}
    result = train(client, survey, **rules)
    assert result["rows"] == 193
    assert sorted(result["reading"][0]["dropped"].values()) == [1, 1, 2, 3]
    train(client, survey[7:], **rules, name="clean")
    rows = match(client, survey)
    assert len(rows) == 200 * 6 and rows.equals(match(client, survey, name="clean"))


def test_a_blank_label_is_unknown_and_a_blank_answer_is_the_mean(client):
    survey = demo.survey(600)
    share = survey["食品"].mean()
    survey["食品"] = survey["食品"].where(survey.index % 3 == 0)
    train(client, survey)
    assert match(client, survey).query("category == '食品'")["score"].mean() == pytest.approx(
        share, abs=0.08
    )
    two = survey.loc[[0, 0]].assign(年龄=[None, survey["年龄"].mean()])
    blank, mean = match(client, two)["score"].to_numpy().reshape(2, 6)
    assert blank == pytest.approx(mean, abs=1e-4)


def test_each_of_several_choices_in_an_answer_counts(client):
    rng = np.random.default_rng(0)
    hobbies = np.array(["golf", "home cooking", "chess", "园艺", "travel"])
    picks = rng.random((300, 5)) < 0.5
    answers = [";".join(rng.permutation(hobbies[row])) for row in picks]
    survey = pd.DataFrame({"hobby": answers, "food": picks[:, 1], "plants": picks[:, 3]})
    train(client, survey, label=["food", "plants"], method="logistic")
    rows = match(client, pd.DataFrame({"hobby": ["chess|Home cooking", "园艺"]}))
    assert rows["push"].tolist() == [1, 0, 0, 1]


def test_ids_and_names_are_no_questions_but_a_bracketed_list_is(client):
    rng = np.random.default_rng(0)
    survey = demo.survey(600).assign(
        userId=rng.choice(10**6, 600, replace=False),
        name=[f"Surname{a}, Given{b}" for a, b in rng.integers(0, 80, (600, 2))],
        pets=[str(rng.permutation(["cat", "dog", "fish"])[:2].tolist()) for _ in range(600)],
    )
    uses = train(client, survey)["reading"][0]["columns"]
    assert uses["userId"].startswith("unused") and uses["name"].startswith("unused")
    assert uses["pets"] == "several choices"


def test_none_is_a_no_and_a_skipped_question_is_unknown(client):
    survey = demo.survey(100)
    no = np.resize(["none", "没有", "✗"], 100)
    words = survey.assign(食品=np.where(survey["食品"], "✔️", no))
    words.loc[0, "食品"] = "(跳过)"
    train(client, survey.assign(食品=survey["食品"][1:]))
    train(client, words, name="words")
    assert match(client, survey, name="words").equals(match(client, survey))
    with pytest.raises(JobFailed, match="both 0 and -1"):
        train(client, survey.assign(食品=[-1, *survey["食品"][1:]]))


def test_a_survey_of_one_question_is_still_cross_validated(client):
    survey = demo.survey(400)[["性别", "化妆品"]]
    scores = train(client, survey, label="化妆品")["methods"]
    assert scores["bp"]["micro_f1"] > scores["popular"]["micro_f1"] + 0.1


def test_a_new_version_must_be_as_good_on_rows_that_neither_learnt(client):
    survey = demo.survey(400)
    train(client, survey)
    assert train(client, survey)["model"]["champion"]
    worse = train(client, survey, ignore=["年龄", "性别", "爱好"])["model"]
    assert not worse["champion"] and "400 rows" in worse["reason"]
    assert "were not compared" in train(client, survey, label=LABELS[:2])["model"]["reason"]


def test_a_champion_of_other_choices_or_columns_is_not_compared(client):
    survey = demo.survey(100)[["年龄", "性别", "爱好"]]
    train(client, survey, label="爱好")
    for other in (survey.replace("阅读", "旅游"), survey.drop(columns="性别")):
        assert "could not be compared" in train(client, other, label="爱好")["model"]["reason"]


def test_chunks_and_the_model_server_give_the_same_scores(client, monkeypatch):
    survey = demo.survey(100)
    train(client, survey)
    whole = match(client, survey)
    monkeypatch.setattr(prediction, "ROWS_PER_CHUNK", 30)
    job = client.submit("ads.match", data=survey).wait()
    assert sum(chunk["step"] == "ads.score_records" for chunk in job.chunks()) == 4
    assert job.table("ad_matches")[whole.columns].equals(whole)
    assert job.result["audience"] == whole.groupby("category")["push"].sum().to_dict()
    record = survey.to_dict("records")[:1]
    answer = ModelServer(client.store).predict("ads", "default", record, None, None, {})
    (served,) = answer["predictions"]
    assert served["matches"] == whole.drop(columns="record_id")[:6].to_dict("records")


def test_bad_surveys_and_households_are_refused_with_the_cause(client):
    survey = demo.survey(100)
    with pytest.raises(DataError, match="age=0:120"):
        train(client, survey, range=["年龄"])
    with pytest.raises(JobFailed, match="'maybe' is neither yes nor no"):
        train(client, survey.assign(花草=["maybe", *survey["花草"][1:]]))
    with pytest.raises(JobFailed, match="fill it with 0"):
        train(client, survey.assign(花草=survey["花草"].map({1: "√"})))
    with pytest.raises(JobFailed, match="needs 30 records"):
        train(client, survey[:10])
    train(client, survey)
    with pytest.raises(DataError, match="no column '爱好'"):
        match(client, survey.drop(columns="爱好"))
    with pytest.raises(JobFailed, match="Write it as the survey did"):
        match(client, survey.assign(性别=survey["性别"].map({"男": 1, "女": 2})))
