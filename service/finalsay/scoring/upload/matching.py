"""Match an uploaded model's columns to a program's features by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from finalsay.errors import InvalidModel, format_suggestion
from finalsay.program import Feature, Program
from finalsay.program.features import MAX_FEATURE_MAGNITUDE
from finalsay.scoring.encoding import resolve_conversion
from finalsay.scoring.families import get_family
from finalsay.scoring.families.base import UploadedModel
from finalsay.scoring.layout import Conversion, Layout, ModelColumn, ModelInput, Scale
from finalsay.scoring.upload.column_map import ColumnMap, FeatureMap
from finalsay.tabular.categories import BOOLEAN_TOKENS

_NUMERAL = re.compile(r"-?[0-9]{1,7}(\.[0-9]+)?")


def match_columns(
    program: Program,
    model: UploadedModel,
    mapping: ColumnMap,
    confirmable_features: Collection[str] = (),
) -> Layout:
    """Build the layout that converts a program's features to the model's columns.

    Args:
        confirmable_features: Category features whose encoding the check rows can confirm. Unless
            the map says otherwise, their numeral categories are passed to the model as numbers.

    Raises:
        InvalidModel: If a column matches no feature, or the map contradicts the model.
    """
    family = get_family(model.family)
    names = _restore_spaces(_resolve_column_names(model, mapping), program, mapping)
    column_indices = {name: index for index, name in enumerate(names)}
    feature_maps = dict(mapping.features)
    for feature in feature_maps:
        if feature not in program.features:
            hint = format_suggestion(feature, program.features)
            raise InvalidModel(
                f"The model or its map has '{feature}', which is not a feature of "
                f"'{program.name}'.{hint}"
            )
        feature_maps[feature] = _normalize_boolean_categories(
            program.features[feature], feature_maps[feature]
        )
    claimed = {
        column.name for name in feature_maps for column in _build_columns(name, feature_maps[name])
    }
    for name in names:
        if name in program.features and name not in claimed:
            feature_maps.setdefault(name, FeatureMap())
            claimed.add(name)
    feature_maps |= _infer_one_hot_maps(
        program, [name for name in names if name not in claimed], set(feature_maps)
    )

    columns: dict[str, ModelColumn] = {}
    for feature, feature_map in feature_maps.items():
        for column in _build_columns(feature, feature_map):
            if column.name not in column_indices:
                hint = format_suggestion(column.name, names)
                raise InvalidModel(f"The model has no column '{column.name}' for the map.{hint}")
            if column.name in columns:
                raise InvalidModel(f"The map uses the column '{column.name}' twice.")
            yields_codes = column.conversion and column.conversion.values is not None
            is_transformed = column.one_hot or (column.conversion and not yields_codes)
            if is_transformed and model.is_categorical[column_indices[column.name]]:
                raise InvalidModel(
                    f"The column '{column.name}' is categorical, not one-hot, scaled or filled."
                )
            columns[column.name] = column
    for name in names:
        if name not in columns:
            prefix = name.rpartition("_")[0]
            prefix_feature = None if prefix in feature_maps else program.features.get(prefix)
            if prefix_feature and prefix_feature.type == "boolean":
                raise _build_category_type_error(prefix, prefix_feature)
            raise InvalidModel(
                f"The model's column '{name[:200]}' is not a feature of '{program.name}'."
                f"{format_suggestion(name, program.features)} Add it under [features], or tie it "
                "to a feature with --map."
            )
    first_column = {columns[name].feature: column_indices[name] for name in reversed(names)}
    for name, index in first_column.items():
        lacks_encoding = (
            _accepts_numeric_codes(model, index) and not feature_maps[name].ordered_categories
        )
        is_confirmable = name in confirmable_features and _has_numerals(program.features[name])
        has_conversions = (
            feature_maps[name].conversions and program.features[name].type == "category"
        )
        if lacks_encoding and (is_confirmable or has_conversions):
            feature_maps[name] = feature_maps[name].model_copy(update={"numeric": True})
        if feature_maps[name].missing_code is None:
            feature_maps[name] = feature_maps[name].model_copy(
                update={"missing_code": mapping.missing_code}
            )
    layout = Layout(
        family=model.family,
        precision=family.precision,
        inputs=[
            _build_input(name, program.features[name], feature_maps[name], model, index)
            for name, index in sorted(first_column.items(), key=lambda item: item[1])
        ],
        columns=[columns[name] for name in names],
        calibration=mapping.calibration,
    )
    return treat_zeros_as_missing(layout) if mapping.sparse else layout


def treat_zeros_as_missing(layout: Layout) -> Layout:
    """Return a copy of `layout` in which zeros are missing, as for a sparse training matrix."""
    inputs, columns = {model_input.feature: model_input for model_input in layout.inputs}, []
    for column in layout.columns:
        conversion = resolve_conversion(column, inputs[column.feature])
        updates = {
            key: getattr(conversion, key) or None for key in ("otherwise", "if_blank", "if_unseen")
        }
        conversion = conversion.model_copy(update=updates | {"missing_values": [0.0]})
        columns.append(column.model_copy(update={"conversion": conversion}))
    return layout.model_copy(update={"columns": columns})


def _normalize_boolean_categories(feature: Feature, feature_map: FeatureMap) -> FeatureMap:
    """Rename a boolean's encoded categories, such as 0 and 1, to "false" and "true"."""
    if not (feature.type == "boolean" and feature_map.conversions and feature_map.categories):
        return feature_map
    normalized = {
        category: str(BOOLEAN_TOKENS.get(category.lower(), category)).lower()
        for category in feature_map.categories
    }
    conversions = {
        name: conversion.model_copy(
            update={
                "values": {
                    normalized[category]: value for category, value in conversion.values.items()
                }
            }
        )
        if conversion.values
        else conversion
        for name, conversion in feature_map.conversions.items()
    }
    return feature_map.model_copy(
        update={"categories": [*normalized.values()], "conversions": conversions}
    )


def _resolve_column_names(model: UploadedModel, mapping: ColumnMap) -> list[str]:
    """Return the unique column names, from the model or else from the map."""
    if model.column_names and mapping.columns not in (None, model.column_names):
        raise InvalidModel("The model names its own columns, so leave `columns` out of the map.")
    names = model.column_names or mapping.columns
    if not names:
        raise InvalidModel(
            "The model's columns have no names, and features are matched by name. Train it on a "
            "data frame, or list the names in order as `columns` in a --map file."
        )
    if len(names) != len(model.is_categorical):
        raise InvalidModel(
            f"The map lists {len(names)} columns; the model has {len(model.is_categorical)}."
        )
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise InvalidModel(f"The model has {count} columns named '{name[:200]}'.")
    return names


def _restore_spaces(names: list[str], program: Program, mapping: ColumnMap) -> list[str]:
    """Undo LightGBM's replacement of spaces with underscores, in the names that are known."""
    known_names = {
        *program.features,
        *(
            f"{name}_{value}"
            for name, feature in program.features.items()
            for value in feature.values or ()
        ),
    }
    mapped_names = {
        column.name
        for feature, feature_map in mapping.features.items()
        for column in _build_columns(feature, feature_map)
    }
    originals = {
        name.replace(" ", "_"): name
        for name in [*sorted(known_names), *sorted(mapped_names)]
        if name not in names
    }
    exact_names = known_names | mapped_names
    return [name if name in exact_names else originals.get(name, name) for name in names]


def _accepts_numeric_codes(model: UploadedModel, column_index: int) -> bool:
    """Return whether the column may have been trained on a category's numerals as they are."""
    return not model.is_categorical[column_index] or (
        get_family(model.family).scores_unseen_categories and not model.categories[column_index]
    )


def _build_columns(feature: str, feature_map: FeatureMap) -> list[ModelColumn]:
    """Return the model columns that `feature_map` derives from `feature`."""
    if feature_map.conversions:
        return [
            ModelColumn(name=name, feature=feature, conversion=conversion)
            for name, conversion in feature_map.conversions.items()
        ]
    if not feature_map.one_hot:
        conversion, scale = None, feature_map.scale or Scale()
        if feature_map.scale or feature_map.fill is not None:
            fill_value = (
                None if feature_map.fill is None else (feature_map.fill - scale.mean) / scale.sd
            )
            conversion = Conversion(
                scale=feature_map.scale, if_blank=fill_value, if_unseen=fill_value
            )
        return [
            ModelColumn(name=feature_map.column or feature, feature=feature, conversion=conversion)
        ]
    columns = [
        ModelColumn(name=name, feature=feature, one_hot=value)
        for name, value in feature_map.one_hot.items()
    ]
    if feature_map.missing_column:
        columns.append(
            ModelColumn(name=feature_map.missing_column, feature=feature, marks_missing=True)
        )
    return columns


def _infer_one_hot_maps(
    program: Program, names: list[str], mapped_features: set[str]
) -> dict[str, FeatureMap]:
    """Infer one-hot maps from columns named FEATURE_value, as `pandas.get_dummies` names them."""
    unmapped_categories = {
        name: feature.values
        for name, feature in program.features.items()
        if feature.type == "category" and name not in mapped_features
    }
    one_hot_columns: dict[str, dict[str, str]] = defaultdict(dict)
    missing_columns: dict[str, str] = {}
    for name in names:
        parses = [
            (
                name[:index],
                _normalize_dummy_suffix(name[index + 1 :], unmapped_categories[name[:index]]),
            )
            for index, character in enumerate(name[:-1] if len(name) <= 200 else "")
            if character == "_" and name[:index] in unmapped_categories
        ]
        if len(parses) > 1:
            parses = [
                (feature, value)
                for feature, value in parses
                if value == "nan" or value in (unmapped_categories[feature] or [value])
            ]
        if len(parses) == 1:
            feature, value = parses[0]
            declared_values = unmapped_categories[feature]
            if value == "nan" and value not in (declared_values or {}):
                missing_columns[feature] = name
            elif (
                value in (declared_values or [value])
                and value not in one_hot_columns[feature].values()
            ):
                one_hot_columns[feature][name] = value
    return {
        feature: FeatureMap(
            one_hot=one_hot,
            missing_column=missing_columns.get(feature),
            reference=_find_dropped_category(unmapped_categories[feature], set(one_hot.values())),
        )
        for feature, one_hot in one_hot_columns.items()
        if one_hot
    }


def _normalize_dummy_suffix(value: str, declared_values: dict[str, str] | None) -> str:
    """Undo pandas' spelling of a category: 2.0 for 2 in a nullable column, and True for true."""
    if value in (declared_values or {}):
        return value
    if value in ("True", "False") and declared_values:
        return value.lower()
    return value.removesuffix(".0") if _NUMERAL.fullmatch(value) else value


def _find_dropped_category(declared_values: dict[str, str] | None, present: set[str]) -> str | None:
    """Return the category that `drop_first=True` would have left without a column, if any."""
    if not declared_values:
        return None
    all_numerals = all(map(_NUMERAL.fullmatch, declared_values))
    first = min(declared_values, key=float) if all_numerals else min(declared_values)
    return first if declared_values.keys() - present == {first} else None


def _build_input(
    name: str, feature: Feature, feature_map: FeatureMap, model: UploadedModel, column_index: int
) -> ModelInput:
    """Describe one feature as the model knows it. `column_index` is its first column.

    Raises:
        InvalidModel: If its type or categories are unknown or conflict with the program's.
    """
    # With `conversions`, an encoder in the owner's pipeline supplies the codes.
    is_native_category = model.is_categorical[column_index] and not feature_map.conversions
    accepts_codes = _accepts_numeric_codes(model, column_index)
    is_imputed = feature_map.fill is not None
    model_input = ModelInput(
        feature=name,
        type=feature.type,
        seen_missing=(is_imputed or None)
        if feature_map.missing_in_training is None
        else feature_map.missing_in_training,
        handles=["blank"] if is_imputed else feature_map.handles,
        missing_code=feature_map.missing_code,
    )
    if feature.type != "category":
        categories = feature_map.ordered_categories
        accepts_categories = (
            {"true", "false"}.issuperset if feature.type == "boolean" else _are_numbers
        )
        if (
            is_native_category
            or feature_map.numeric
            or (categories and not (feature_map.conversions and accepts_categories(categories)))
        ):
            raise _build_category_type_error(name, feature)
        return model_input.model_copy(update={"categories": categories})

    codes = _parse_numeric_codes(name, feature) if feature_map.numeric else feature_map.codes
    if codes and (not accepts_codes or max(map(abs, codes.values())) > MAX_FEATURE_MAGNITUDE):
        raise InvalidModel(f"These codes do not fit the model's '{name}'. Give `categories`.")
    model_categories = model.categories[column_index] if is_native_category else []
    categories = list(codes or feature_map.ordered_categories or model_categories)
    if model_categories and categories != model_categories:
        raise InvalidModel(
            f"The map's categories for '{name}' differ from those in the model. Leave them out."
        )
    if not categories:
        numeric_hint = ", or `numeric = true` if it was trained on the values as such."
        if _has_numerals(feature):
            numeric_hint += (
                " Or confirm that with --check: varied cases, with your own `probability`."
            )
        raise InvalidModel(
            f"The model file does not say which category of '{name}' each number stands for, and "
            f"a guess would give wrong scores. In a --map file, under [features.{name}], give "
            "`categories = [...]` in the order of "
            f"training{numeric_hint if accepts_codes else '.'}"
        )
    if len(set(categories)) < len(categories):
        raise InvalidModel(f"The model has a category of '{name}' more than once.")
    if feature.values and feature.values.keys().isdisjoint(categories):
        raise InvalidModel(
            f"None of the model's categories for '{name}' (such as '{categories[0][:200]}') is "
            "among the program's values, so it would always be left out of the score."
        )
    scores_unseen = is_native_category and get_family(model.family).scores_unseen_categories
    return model_input.model_copy(
        update={
            "handles": ["unseen"] if scores_unseen else model_input.handles,
            "categories": categories,
            "codes": list(codes.values()) if codes else None,
            "missing_as_zeros": feature_map.missing == "zeros",
            # Other categories' codes are only positions in a list.
            "missing_code": feature_map.missing_code if codes else None,
        }
    )


def _are_numbers(categories: list[str]) -> bool:
    return all(re.fullmatch(r"-?[0-9.]+(e[-+][0-9]+)?", category) for category in categories)


def _build_category_type_error(name: str, feature: Feature) -> InvalidModel:
    return InvalidModel(
        f"The model or map has '{name}' as a category, but the program as a {feature.type}. Give "
        'it type = "category" in the program file, and apply that again.'
    )


def _has_numerals(feature: Feature) -> bool:
    return bool(feature.values) and all(map(_NUMERAL.fullmatch, feature.values or {}))


def _parse_numeric_codes(name: str, feature: Feature) -> dict[str, float]:
    """Map each of the feature's declared values to the number that it spells."""
    if not _has_numerals(feature):
        raise InvalidModel(f"`numeric` needs the program to list numerals as values of '{name}'.")
    return {value: float(value) for value in feature.values or {}}
