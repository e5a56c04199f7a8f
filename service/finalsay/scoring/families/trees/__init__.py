"""The stored form of every tree model but XGBoost's, and scikit-learn's tree ensembles."""
