"""Import and verification of models that were trained outside finalsay."""
