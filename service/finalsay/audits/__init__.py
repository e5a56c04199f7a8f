"""The audits, which measure how people and the model work together. `catalog` lists them."""
