"""The guide to the model and the outcome rates that counselors are shown."""
