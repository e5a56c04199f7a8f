"""Split a fitted estimator into preprocessing, model and calibration, and write them to a file."""

import os
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from finalsay.errors import InvalidModel, InvalidTable
from finalsay.program.section import normalize_code
from finalsay.schemas.estimates import MIN_GROUP_SIZE
from finalsay.scoring.calibration import Calibration, Isotonic, Sigmoid
from finalsay.scoring.families import CALLER_ADVICE_HINT, ModelFamily, find_estimator_family
from finalsay.scoring.upload.column_map import ColumnMap
from finalsay.scoring.upload.export_file import MAX_CHECK_ROW_COUNT, ExportFile
from finalsay.sklearn.conversions import Preprocessing, build_feature_maps
from finalsay.sklearn.tracing import ColumnTrace, build_unsupported_step_error, trace_step
from finalsay.sklearn.transformer import Transformer
from finalsay.text import format_list


def export(fitted: Any, sample: Any, path: str | os.PathLike[str], *, training: Any = None) -> None:
    """Write one file for `finalsay models add`, with the model, its map and check rows.

    Args:
        fitted: A supported classifier: bare, at the end of a `Pipeline`, or in a
            `CalibratedClassifierCV`.
        sample: A pandas or Polars data frame of cases as `fitted` takes them, best with the
            outcome and groups as further columns. The file holds these rows.
        training: The data frame that a logistic regression was fitted on. Its factors are
            measured from these rows' means, and the file holds only those. Trees ignore it.

    Raises:
        InvalidModel: If `fitted` has an unsupported step or exceeds a size limit.
        InvalidTable: If `sample` or `training` is not a data frame with the model's columns.
    """
    if not isinstance(sample, pd.DataFrame | pl.DataFrame):
        raise InvalidTable("The sample must be a data frame, with the features' names as columns.")
    if not MIN_GROUP_SIZE <= len(sample) <= MAX_CHECK_ROW_COUNT:
        raise InvalidTable(
            f"The sample has {len(sample):,} rows. Give from {MIN_GROUP_SIZE} to "
            f"{MAX_CHECK_ROW_COUNT:,}."
        )
    steps, estimator, family, calibrated = _unwrap_estimator(fitted)
    names = _resolve_input_names(steps[0] if steps else estimator, sample)
    traces = [ColumnTrace(name) for name in names]
    for step in steps:
        traces = trace_step(step, traces)
    transformer = Transformer(steps, traces, sample[names], _select_training(training, names))
    exported = family.export_estimator(estimator, transformer)
    if hasattr(estimator, "predict_proba"):
        probabilities = fitted.predict_proba(sample[names])[:, 1]
    else:
        probabilities = fitted.predict(sample[names])

    frame = sample if isinstance(sample, pd.DataFrame) else _convert_to_pandas(sample)
    preprocessing = Preprocessing(transformer, frame[names], family, exported)
    mapping = ColumnMap(
        columns=[str(index) for index in range(len(traces))],
        features=build_feature_maps(traces, preprocessing),
        calibration=calibrated and _convert_calibration(calibrated, estimator, transformer),
    )
    content = ExportFile(
        finalsay_export=1,
        map=mapping,
        probabilities=probabilities.tolist(),
        rows=_serialize_sample(frame, mapping),
        model=exported.file,
    )
    Path(path).write_text(content.model_dump_json(exclude_defaults=True), encoding="utf-8")


def _unwrap_estimator(fitted: Any) -> tuple[list[Any], Any, ModelFamily, Any]:
    """Return the preprocessing steps, the final estimator, its family and any calibration."""
    steps: list[Any] = []
    calibrated = None
    while (family := find_estimator_family(fitted)) is None:
        if isinstance(fitted, FrozenEstimator):
            fitted = fitted.estimator
        elif isinstance(fitted, Pipeline):
            *preprocessors, fitted = (step for _, step in fitted.steps)
            steps += [step for step in preprocessors if step not in (None, "passthrough")]
        elif isinstance(fitted, CalibratedClassifierCV) and calibrated is None:
            calibrated = _get_only_classifier(fitted)
            fitted = calibrated.estimator
        elif hasattr(fitted, "best_estimator_"):
            fitted = fitted.best_estimator_
        else:
            raise build_unsupported_step_error(fitted)
    check_is_fitted(fitted)
    return steps, fitted, family, calibrated


def _get_only_classifier(calibrated: CalibratedClassifierCV) -> Any:
    """Return the one pair of estimator and calibrator that `calibrated` must hold."""
    check_is_fitted(calibrated)
    classifier, *other_classifiers = calibrated.calibrated_classifiers_
    if other_classifiers:
        raise InvalidModel(
            f"The CalibratedClassifierCV averages {len(other_classifiers) + 1} models, and only "
            "one can be hosted. Fit it with ensemble=False, or around a FrozenEstimator. "
            f"{CALLER_ADVICE_HINT}"
        )
    return classifier


def _convert_calibration(classifier: Any, estimator: Any, transformer: Transformer) -> Calibration:
    """Return the sigmoid or isotonic curve that `classifier` applies to the final `estimator`."""
    calibrator = classifier.calibrators[0]
    if classifier.method == "isotonic":
        x, y = calibrator.X_thresholds_.tolist(), calibrator.y_thresholds_.clip(0, 1).tolist()
        return Isotonic(method="isotonic", x=x, y=np.maximum.accumulate(y).tolist())
    if classifier.method != "sigmoid":
        raise InvalidModel(
            f"Calibration by method='{classifier.method}' cannot be exported. Use 'sigmoid' or "
            f"'isotonic'. {CALLER_ADVICE_HINT}"
        )
    if calibrator.a_ >= 0:
        raise InvalidModel(
            "The calibration turns the model's ranking upside down, so every factor would point "
            "the wrong way. Check that both were fitted to the same target."
        )
    # scikit-learn clips the probability by the epsilon of its dtype before taking the log-odds.
    raw_probabilities = estimator.predict_proba(transformer.transform(transformer.sample[:1]))
    return Sigmoid(
        method="sigmoid",
        slope=-calibrator.a_,
        intercept=-calibrator.b_,
        of="log_odds",
        clip=float(np.finfo(raw_probabilities.dtype).eps),
    )


def _select_training(training: Any, names: list[str]) -> Any:
    """Return the columns `names` of the optional `training` frame."""
    if training is None:
        return None
    is_frame = isinstance(training, pd.DataFrame | pl.DataFrame)
    if not (is_frame and len(training) and set(names) <= set(training.columns)):
        raise InvalidTable("`training` must be a data frame with rows and the model's columns.")
    return training[names]


def _resolve_input_names(first_step: Any, sample: Any) -> list[str]:
    """Return the estimator's input names: the sample's columns if it was fitted on an array."""
    # LightGBM replaces the spaces in a name with underscores.
    originals = {str(name).replace(" ", "_"): name for name in sample.columns}
    names = [
        str(name if name in sample.columns else originals.get(name, name))
        for name in getattr(first_step, "feature_names_in_", sample.columns)
    ]
    if missing_names := [name for name in names if name not in sample.columns]:
        raise InvalidTable(
            f"The sample lacks the model's columns: {format_list(missing_names, 20)}."
        )
    if len(names) != first_step.n_features_in_:
        raise InvalidTable(
            f"The model was fitted on {first_step.n_features_in_} columns without names, and the "
            f"sample has {len(names)}. Give just those columns, in the same order."
        )
    return names


def _convert_to_pandas(sample: pl.DataFrame) -> pd.DataFrame:
    """Convert `sample` without `DataFrame.to_pandas`, which needs pyarrow."""
    return pd.DataFrame(
        {
            column.name: pd.Series(column.to_numpy(), dtype=column.to_numpy().dtype)
            for column in sample
        }
    )


def _serialize_sample(frame: pd.DataFrame, mapping: ColumnMap) -> bytes:
    """Serialize the sample as Parquet, with numbers as floats and other values as strings."""
    columns = []
    for name, column in frame.items():
        feature_map = mapping.features.get(name)
        if column.dtype.kind in "iuf":
            values = pl.Series(str(name), column.to_numpy(float, na_value=np.nan), nan_to_null=True)
            # Replace the owner's missing-value code, which may be outside the program's range.
            if feature_map and feature_map.missing_code is not None:
                values = values.replace(feature_map.missing_code, None)
        else:
            texts = [
                None if is_blank else str(normalize_code(value))
                for value, is_blank in zip(column.tolist(), column.isna(), strict=True)
            ]
            values = pl.Series(str(name), texts, pl.String)
        columns.append(values)
    file = BytesIO()
    pl.DataFrame(columns).write_parquet(file)
    return file.getvalue()
