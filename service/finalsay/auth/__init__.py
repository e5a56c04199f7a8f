"""Authentication, role-based authorization, staff privacy and the access log."""
