import json
import pickle
import random

import pytest

from finalsay.errors import InvalidModel
from finalsay.scoring.families.xgboost.artifact import build_artifact
from finalsay.scoring.upload import model_file
from finalsay.scoring.upload.import_model import import_model
from tests.support.models import (
    make_loans_program,
    serialize_booster,
    simulate_loans,
    to_pandas_frame,
    train_booster,
)

FEATURES, OUTCOME, _ = simulate_loans()
FRAME = to_pandas_frame(FEATURES)
BOOSTER = train_booster(FRAME, OUTCOME, trees=3, max_depth=4)
JSON, UBJ = serialize_booster(BOOSTER), serialize_booster(BOOSTER, "ubj")
TREE = ("gradient_booster", "model", "trees", 0)


def corrupt_document(*path, value):
    document = json.loads(JSON)
    container = document["learner"]
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = value
    return document


def serialize_document(document):
    return json.dumps(document).encode()


def corrupt_array_length(count):
    offset = UBJ.index(b"[$d#L") + 5
    return UBJ[:offset] + count.to_bytes(8, "big") + UBJ[offset + 8 :]


FILES = {
    "empty": b"",
    "pickle": pickle.dumps(BOOSTER),
    "other json": b'{"learner": 1}',
    "truncated json": JSON[: len(JSON) // 2],
    "truncated ubj": UBJ[: len(UBJ) // 2],
    "deep nesting": b'{"a":' + b"[" * 1_000_000,
    "huge array": corrupt_array_length(2**40),
    "large array": corrupt_array_length(2**29),
    "huge node count": serialize_document(
        corrupt_document(*TREE, "tree_param", "num_nodes", value="2000000000")
    ),
    "huge column count": serialize_document(
        corrupt_document("learner_model_param", "num_feature", value="2000000000")
    ),
    "cycle": serialize_document(corrupt_document(*TREE, "left_children", 1, value=1)),
    "child out of range": serialize_document(
        corrupt_document(*TREE, "left_children", 0, value=10**9)
    ),
    "parent out of range": serialize_document(corrupt_document(*TREE, "parents", 3, value=10**9)),
    "nan leaf": serialize_document(
        corrupt_document(*TREE, "split_conditions", -1, value=float("nan"))
    ),
    "huge category": serialize_document(corrupt_document(*TREE, "categories", 0, value=2**31 - 1)),
}


@pytest.mark.parametrize("name", FILES)
def test_a_malformed_file_is_rejected_without_crashing_the_caller(name):
    with pytest.raises(InvalidModel):
        import_model(make_loans_program(), FILES[name])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ((*TREE, "right_children", 0), 5, "not neighbours"),
        ((*TREE, "split_indices", 0), 4, "column that it lacks"),
        ((*TREE, "split_conditions", -1), float("inf"), "absurdly large"),
        ((*TREE, "sum_hessian", 0), 0.0, "do not add up"),
        ((*TREE, "sum_hessian", 2), 1e30, "do not add up"),
        ((*TREE, "categories", 0), -1, "no categories"),
        (TREE[:-1], [], "no trees"),
        (("attributes", "best_iteration"), "3", "best iteration"),
        (("learner_model_param", "base_score"), "[1E0]", "base score"),
        (("learner_model_param", "num_target"), "2", "several outcomes"),
    ],
)
def test_corruption_that_xgboost_accepts_is_reported(path, value, message):
    with pytest.raises(InvalidModel, match=message):
        build_artifact(corrupt_document(*path, value=value))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"objective": "reg:squarederror"}, "Train with binary:logistic"),
        ({"booster": "dart", "rate_drop": 0.5}, "gbtree"),
        ({"booster": "gblinear"}, "gbtree"),
    ],
)
def test_only_binary_logistic_trees_are_accepted(settings, message):
    with pytest.raises(InvalidModel, match=message):
        import_model(
            make_loans_program(),
            serialize_booster(train_booster(FRAME[["age"]], OUTCOME, **settings)),
        )


def test_one_huge_tree_among_many_is_refused_before_shap_pads_the_rest():
    trees = [{"left_children": [-1] * 10_000}] + [{"left_children": [-1]}] * 1000
    with pytest.raises(InvalidModel, match="nodes in its largest"):
        build_artifact(corrupt_document(*TREE[:-1], value=trees))


def test_the_parser_process_is_killed_on_timeout():
    with pytest.raises(InvalidModel, match="took over"):
        model_file.read_model_file(JSON, timeout=0.01)


def test_a_file_over_the_limit_is_refused_unread():
    with pytest.raises(InvalidModel, match="at most 100 MB"):
        model_file.read_model_file(bytes(model_file.MAX_MODEL_FILE_BYTES + 1))


def test_nothing_but_the_model_is_stored():
    annotated_file = serialize_document(corrupt_document("attributes", "note", value="a secret"))
    assert (
        model_file.read_model_file(annotated_file).artifact
        == model_file.read_model_file(UBJ).artifact
    )


@pytest.mark.long
def test_a_randomly_corrupted_file_is_rejected_or_valid():
    rng, rejected_count = random.Random(0), 0
    for _ in range(150):
        file = bytearray(rng.choice([JSON, UBJ]))
        for _ in range(rng.choice([1, 1, 3])):
            file[rng.randrange(len(file))] = rng.choice(b"0123456789-\x00\x7f\xff")
        try:
            assert import_model(make_loans_program(), bytes(file)).card.trees == 3
        except InvalidModel:
            rejected_count += 1
    assert 0 < rejected_count < 150
