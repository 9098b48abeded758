"""What a user decides about single changes, and the recipes that store and replay it."""
