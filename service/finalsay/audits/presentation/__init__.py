"""The chart and table building blocks that each audit's `page` module uses."""
