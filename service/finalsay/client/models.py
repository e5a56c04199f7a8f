"""Client methods that manage models and read the training feed."""

from finalsay.client.feeds import TrainingData
from finalsay.client.resource import ProgramResource
from finalsay.schemas.model_guide import ModelGuide
from finalsay.schemas.models import ModelInfo, ModelList, Promotion


class ModelMethods(ProgramResource):
    """The model methods of ProgramClient."""

    def models(self) -> list[ModelInfo]:
        """Return every model version with its card."""
        return self._get(ModelList, "/models").items

    def model_guide(self, *, counselor: str | None = None, office: str | None = None) -> ModelGuide:
        """Return what About this model shows to `counselor` in `office`.

        Raises:
            Forbidden: If the advice or its factors may be hidden from them.
        """
        return self._get(ModelGuide, "/model-guide", counselor=counselor, office=office)

    def upload_model(
        self,
        model: bytes,
        *,
        column_map: bytes | None = None,
        check: bytes | None = None,
        idempotency_key: str | None = None,
    ) -> ModelInfo:
        """Register an XGBoost or LightGBM file, a scorecard or an export file as a candidate.

        `check` is a CSV, Parquet or xlsx file of cases with your own `probability`.
        """
        files = {"file": bytes(model), "map": column_map, "check": check}
        return self._transport.request_model(
            ModelInfo,
            "POST",
            f"{self._base_path}/models",
            files=files,
            idempotency_key=idempotency_key,
        )

    def promote_model(
        self, version: str, *, force: bool = False, reason: str | None = None
    ) -> Promotion:
        """Make `version` the active model.

        Raises:
            PromotionRefused: If the guard rejects it, unless it is forced with a `reason`.
        """
        body = {"version": version, "force": force, "reason": reason}
        return self._transport.request_model(
            Promotion, "PUT", f"{self._base_path}/models/active", body=body
        )

    def training_data(
        self,
        *,
        after: str | None = None,
        overrides_only: bool = False,
        labelled: bool = True,
        limit: int | None = None,
    ) -> TrainingData:
        """Return iterable training rows. Upsert by `row_id`, and drop rows marked `deleted`."""
        query = {"overrides_only": overrides_only, "labelled": labelled, "limit": limit}
        return TrainingData(self._transport, f"{self._base_path}/training-data", after, query)
