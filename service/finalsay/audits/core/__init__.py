"""What all audits share: rows, filters, splits, findings and report assembly."""
