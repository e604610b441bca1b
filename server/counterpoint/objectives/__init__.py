"""Objectives and the preferences that weigh them."""
