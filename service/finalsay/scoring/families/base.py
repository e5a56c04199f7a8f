"""The interface that a model family implements.

A model takes three forms:

- The *file* that its owner uploads. It is untrusted, and is parsed only in a child process.
- The *artifact* that the ledger stores, which the family rebuilds from validated values.
- The *scorer*, which is loaded from the artifact and needs no training library.

Everything else is shared: column matching, encoding, blanks, calibration, verification against
check rows, rare-category redaction and the card. A tree model subclasses `TreeEnsembleFamily` and
converts its file to a `TreeEnsemble`. Any other model subclasses `BaseScorer`.

Every command imports each family's class, so its module must import libraries lazily.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from finalsay.scoring.calibration import Precision
from finalsay.scoring.layout import Layout
lazy from finalsay.scoring.base_scorer import BaseScorer
lazy from finalsay.scoring.blanks import ObservedValues
lazy from finalsay.scoring.encoding import Matrix
lazy from finalsay.stats.arrays import Floats

CALLER_ADVICE_HINT = (
    "To use the model as it is, score cases in your own code and send the result with each "
    'assessment: set source = "caller" under [model] in the program file.'
)
"""Ends every error about a model that cannot be hosted."""


@dataclass(frozen=True)
class UploadedModel:
    """A validated model file: its artifact, and what the file says about its columns."""

    family: str
    artifact: bytes
    column_names: list[str]
    """Empty if the model was trained on an array without names."""
    is_categorical: list[bool]
    """For each column, whether the model treats its values as category codes."""
    categories: list[list[str]]
    """For each column, its category names; empty if the file does not have them."""
    rounds: list[int] | None = None
    """The boosting rounds in `artifact` and in the file, if it was cut at its best iteration."""
    untruncated_artifact: bytes = b""
    """The artifact with every round, if it was cut and the whole model is within the limits."""


@dataclass(frozen=True)
class ExportedEstimator:
    """The final estimator of a scikit-learn pipeline, ready for an export file."""

    file: bytes
    """A model file that the family accepts, without column names."""
    categorical_columns: Collection[int] = ()
    """The indices of the columns that the estimator treats as categories."""
    category_values: Mapping[int, list[Any]] = field(default_factory=dict)
    """For each column that the estimator itself converts to codes, its values in their order."""
    negative_code_replacement: float | None = None
    """The code that a negative one scores like in a categorical column; None is a missing value."""
    missing_value: float | None = None
    """A number that the estimator treats as missing, in addition to NaN."""


class EstimatorInputs(Protocol):
    """The columns that a pipeline's earlier steps give to its final estimator."""

    def list_category_columns(self) -> list[int]:
        """Return the indices of the columns that have pandas' category dtype."""

    def compute_means(self) -> list[float]:
        """Return each column's mean in training, or the best available estimate of it."""


class ModelFamily(ABC):
    """Parses, loads and exports the models of one library or file format."""

    tag: ClassVar[str]
    """The identifier that is stored in each model's layout. It must never change."""
    name: ClassVar[str]
    """The name in messages, such as "XGBoost"."""
    save_hint: ClassVar[str] = ""
    """Completes "Save ...", for a family that has a file format of its own."""
    estimator_names: ClassVar[tuple[str, ...]] = ()
    """The scikit-learn estimators that `export_estimator` is documented to take."""
    precision: ClassVar[Precision] = "float64"
    """The precision of the encoded columns and of the model's own arithmetic."""
    accepts_missing: ClassVar[bool] = True
    """Whether the library scores a row that has NaN."""
    sparse_zeros_are_missing: ClassVar[bool] = False
    """Whether the library reads the cells that a sparse matrix omits as missing values."""
    scores_unseen_categories: ClassVar[bool] = False
    """Whether the library scores an unknown value of a categorical column as a missing one."""

    @property
    def unreadable_message(self) -> str:
        """The error for a file that crashes the parser."""
        hint = f"Save {self.save_hint}." if self.save_hint else "Export it again."
        return f"The file is not a complete, valid {self.name} model. {hint}"

    @abstractmethod
    def accepts_file(self, file: bytes) -> bool:
        """Return whether `file` looks like this family's format, without parsing it."""

    def prepare_parser(self) -> None:  # noqa: B027
        """Import what `parse_file` needs. The child process calls this before limiting memory."""

    @abstractmethod
    def parse_file(self, file: bytes) -> UploadedModel:
        """Validate an untrusted `file` and build its artifact. It is safe for this to crash.

        Raises:
            InvalidModel: If the model is malformed, too large or of an unsupported kind.
        """

    def strip_names(self, artifact: bytes) -> bytes:
        """Return `artifact` without column or category names, which can identify a person."""
        return artifact

    @abstractmethod
    def load_scorer(
        self, artifact: bytes, layout: Layout, observed: ObservedValues, table_budget: int | None
    ) -> BaseScorer:
        """Load `artifact` for scoring. `loading.create_scorer` describes the arguments."""

    @abstractmethod
    def compute_reference(self, artifact: bytes, rows: Matrix) -> tuple[Floats, Floats, float]:
        """Explain encoded `rows` with an implementation that is independent of the scorer.

        Returns:
            Each row's margin, each row's contributions by column, and the base margin.
        """

    def accepts_estimator(self, estimator: object) -> bool:
        """Return whether `estimator` is one of this family's scikit-learn estimators."""
        return False

    def export_estimator(self, estimator: Any, inputs: EstimatorInputs) -> ExportedEstimator:
        """Serialize a fitted `estimator` that `accepts_estimator` accepted.

        Raises:
            InvalidModel: If it does not predict the probability of one binary outcome.
        """
        raise NotImplementedError
