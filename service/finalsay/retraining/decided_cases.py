"""Load the ledger's decided cases as model inputs."""

import polars as pl

from finalsay.analytics.events import format_group_column
from finalsay.analytics.features import collect_feature_dtypes, read_features
from finalsay.analytics.projection import LedgerProjection
from finalsay.ledger.store import Ledger
from finalsay.schemas.entry_kinds import EntryKind


class DecidedCases:
    """The decided cases that have features, as of the projection's position."""

    def __init__(self, ledger: Ledger, projection: LedgerProjection) -> None:
        self._ledger, self._projection = ledger, projection
        self.as_of, self.state = projection.position, projection.state
        with ledger.open_repository(self.state.program.name) as entries:
            featureless_positions = pl.Series(
                entries.list_positions_without_features(EntryKind.IMPORTED), dtype=pl.Int64
            )
        has_features = ~pl.col("position").is_in(featureless_positions.implode())
        rows = projection.derive_cases(self.as_of, ledger.clock())
        self.all_rows = rows.sort("position").collect()
        """Also has the imported cases without features."""
        self.rows = self.all_rows.filter(has_features)

    def select_cases_after(self, *versions: str | None) -> pl.DataFrame:
        """Return the due cases that were opened after all of the model `versions` were registered.

        Those models cannot have been trained on them. An outcome revealed only by an appeal is
        marked hidden: successful appellants are not a random sample of denials, and lottery grants
        already represent them.
        """
        newest_position = max(
            (self.state.models[version].position for version in versions if version), default=0
        )
        revealed_by_appeal = pl.col("reversed") & (pl.col("observed") == "granted")
        return self.rows.filter("due", pl.col("opened") > newest_position).with_columns(
            outcome=pl.when(~revealed_by_appeal).then("outcome"),
            hidden=pl.col("hidden") | revealed_by_appeal,
        )

    def load_features(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Read the features of `rows` from the ledger."""
        program, all_types = self.state.program, collect_feature_dtypes(self.state)
        types = {name: all_types[name] for name in program.features}
        return read_features(self._ledger, program.name, rows["position"], types)

    def load_groups(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the group attributes of `rows` from the projection."""
        events = self._projection.events
        event_indices = events["position"].search_sorted(rows["position"])
        names = self.state.program.groups
        return pl.DataFrame(
            {name: events[format_group_column(name)].gather(event_indices) for name in names}
        )
