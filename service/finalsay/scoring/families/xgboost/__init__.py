"""XGBoost models: gradient-boosted trees with a logistic objective."""
