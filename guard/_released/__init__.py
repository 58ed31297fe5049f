"""Keeps the module paths and names of earlier releases working. Nothing else imports this package."""
