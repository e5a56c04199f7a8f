"""Power analysis by simulation: how often the audits would detect an effect of a given size."""
