"""The operators of ai.onnx.ml, on as many rows as the size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import numpy_helper

from bench.sweep.case import Array, Case, floats, shares, whole

FEATURES, CLASSES, DEPTH = 32, 4, 7
INNER = 2**DEPTH - 1


def forest(trees: int, votes: str, targets: int) -> dict[str, Any]:
    """Returns the attributes of full trees, in the form of opset 3. `votes` begins the names of the leaves' ones."""
    node, tree = np.tile(np.arange(2 * INNER + 1), trees), np.arange(trees).repeat(2 * INNER + 1)
    inner = node < INNER
    lists = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": whole(FEATURES, len(node)),
        "nodes_values": floats(len(node)) / 2,
        "nodes_modes": np.where(inner, "BRANCH_LEQ", "LEAF"),
        "nodes_truenodeids": inner * (2 * node + 1),
        "nodes_falsenodeids": inner * (2 * node + 2),
        f"{votes}_treeids": tree[~inner],
        f"{votes}_nodeids": node[~inner],
        f"{votes}_ids": tree[~inner] % targets,
        f"{votes}_weights": floats(trees * (INNER + 1)),
    }
    return {name: values.tolist() for name, values in lists.items()}


def newer_forest(trees: int) -> dict[str, Any]:
    node, tree = np.tile(np.arange(INNER), trees), np.arange(trees).repeat(INNER)
    last, leaves = node >= INNER // 2, trees * (INNER + 1)
    left = np.where(last, tree * (INNER + 1) + 2 * node + 1 - INNER, tree * INNER + 2 * node + 1)
    lists = {
        "tree_roots": np.arange(trees) * INNER,
        "nodes_featureids": whole(FEATURES, len(node)),
        "nodes_truenodeids": left,
        "nodes_falsenodeids": left + 1,
        "nodes_trueleafs": 1 * last,
        "nodes_falseleafs": 1 * last,
        "leaf_targetids": np.zeros(leaves, int),
    }
    tensors: dict[str, Array] = {
        "nodes_splits": floats(len(node)) / 2,
        "nodes_modes": np.zeros(len(node), np.uint8),
        "leaf_weights": floats(leaves),
    }
    return {k: v.tolist() for k, v in lists.items()} | {k: numpy_helper.from_array(v) for k, v in tensors.items()}


def numbers(count: int) -> list[float]:
    return [float(x) for x in floats(count)]


def predictors(n: int) -> Iterator[Case]:
    x, labels, trees, vectors = floats(n, FEATURES), list(range(CLASSES)), n // 8, n // 2
    forms: dict[str, dict[str, Any]] = {
        "TreeEnsembleRegressor": forest(trees, "target", 1) | {"n_targets": 1},
        "TreeEnsembleClassifier": forest(trees, "class", CLASSES)
        | {"classlabels_int64s": labels, "post_transform": "SOFTMAX"},
        "LinearRegressor": {"coefficients": numbers(FEATURES), "intercepts": [1.0]},
        "LinearClassifier": {
            "coefficients": numbers(CLASSES * FEATURES),
            "intercepts": numbers(CLASSES),
            "classlabels_ints": labels,
            "post_transform": "LOGISTIC",
        },
    }
    machine = {"kernel_type": "RBF", "kernel_params": [0.03, 0.0, 3.0], "support_vectors": numbers(vectors * FEATURES)}
    forms["SVMRegressor"] = machine | {"n_supports": vectors, "coefficients": numbers(vectors), "rho": [0.5]}
    forms["SVMClassifier"] = machine | {
        "vectors_per_class": [vectors // CLASSES] * CLASSES,
        "coefficients": numbers((CLASSES - 1) * vectors),
        "rho": numbers(CLASSES * (CLASSES - 1) // 2),
        "classlabels_ints": labels,
    }
    for op, attributes in forms.items():
        yield Case(op, f"ai.onnx.ml.{op}", [x], [], attributes, 2 if "Classifier" in op else 1)
    op = "TreeEnsembleRegressor"
    yield Case(f"{op}, one row", f"ai.onnx.ml.{op}", [x[:1]], [], forms[op])
    yield Case("TreeEnsemble", "ai.onnx.ml.TreeEnsemble", [x], [], newer_forest(trees) | {"n_targets": 1}, ml_opset=5)


def features(n: int) -> Iterator[Case]:
    x, keys, words = floats(n, n // 4), whole(99, n, 32), [f"word{i}" for i in range(99)]
    texts, every = np.array(words)[keys], list(range(99))
    forms: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "Scaler": ([x], {"offset": numbers(n // 4), "scale": numbers(n // 4)}),
        "Normalizer": ([x], {"norm": "L2"}),
        "Binarizer": ([x], {"threshold": 0.5}),
        "Imputer": ([np.where(x > 1, np.nan, x)], {"imputed_value_floats": [0.0], "replaced_value_float": np.nan}),
        "ArrayFeatureExtractor": ([x, whole(n // 4, n // 8)], {}),
        "FeatureVectorizer": ([x, shares(n, 8)], {"inputdimensions": [n // 4, 8]}),
        "OneHotEncoder": ([keys], {"cats_int64s": every}),
        "LabelEncoder": ([keys], {"keys_int64s": every, "values_floats": numbers(99)}),
        "CategoryMapper": ([texts], {"cats_strings": words, "cats_int64s": every}),
    }
    for op, (fed, attributes) in forms.items():
        yield Case(op, f"ai.onnx.ml.{op}", fed, [], attributes)


FAMILIES = [predictors, features]
