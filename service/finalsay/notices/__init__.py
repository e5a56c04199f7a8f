"""The notice of decision: its facts, their wording, and its text and HTML forms."""
