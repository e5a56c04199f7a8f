"""The chart of a plan's power against trial size."""

from collections.abc import Sequence

from finalsay.charts import COLOURS, DASHES
from finalsay.charts.specs import Spec, build_layer, build_layered_chart, encode_field
from finalsay.experiments.planning.plan import TARGET_POWER, describe_effect
from finalsay.schemas.plans import Plan, SimulatedSize


def build_power_chart(plan: Plan) -> Spec:
    """Return power curves over the number of units and the number of cases."""
    units = f"{plan.unit}s"
    fixed_units = "" if plan.unit == "case" else f", with the same {plan.units:,} {units}"
    panels = [
        _build_panel(plan, plan.by_cases, "cases", "Cases in the trial", f"More cases{fixed_units}")
    ]
    if plan.by_units:
        units_title = f"More {units}, with {plan.cases / plan.units:,.0f} cases each"
        panels.insert(
            0, _build_panel(plan, plan.by_units, "units", units.capitalize(), units_title)
        )
    title = {
        "text": f"How often the audit would find {describe_effect(plan.measure, plan.effect)}",
        "subtitle": f"Simulated for {plan.program}. The diamond is the planned size, and the "
        "dashed line is the usual aim of 80%.",
        "fontSize": 16,
    }
    return {"hconcat": panels, "title": title, "spacing": 30}


def _build_panel(
    plan: Plan, curve: Sequence[SimulatedSize], field: str, axis: str, title: str
) -> Spec:
    """Return one power curve over `field`, with the target power and the planned size."""
    rows = [point.model_dump() for point in curve]
    x = encode_field(
        field,
        title=f"{axis} (log scale)",
        scale={"type": "log", "nice": False, "padding": 15},
        axis={"values": [row[field] for row in rows], "format": ",d", "labelOverlap": "greedy"},
    )
    y = encode_field(
        "power", title="Power", scale={"domain": [0, 1]}, axis={"format": "%", "tickCount": 5}
    )
    dashed = {"color": COLOURS[3], "strokeDash": DASHES[1]}
    diamond = {"shape": "diamond", "size": 180, "filled": True, "opacity": 1, "color": COLOURS[1]}
    planned = {field: getattr(plan, field), "power": plan.power}
    layers = [
        build_layer([{"power": TARGET_POWER}], "rule", dashed, y=y),
        build_layer(rows, "line", {"color": COLOURS[0], "point": True}, x=x, y=y),
        build_layer([planned], "point", diamond, x=x, y=y),
    ]
    return build_layered_chart(layers, width=380, height=260) | {"title": title}
