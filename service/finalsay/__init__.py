"""A model advises, a person has the final say, and the two are audited together."""
