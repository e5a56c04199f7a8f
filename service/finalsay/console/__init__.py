"""The web console for counselors, supervisors and auditors: a transport over the use cases."""
