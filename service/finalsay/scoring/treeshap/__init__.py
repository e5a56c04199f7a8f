"""Exact path-dependent TreeSHAP for a forest, by table lookup or by tree traversal."""
