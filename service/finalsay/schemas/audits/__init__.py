"""The query and report models that all audits share. Each audit extends them in its `schema`."""
