"""Signed delivery of the event feed to subscribed URLs."""
