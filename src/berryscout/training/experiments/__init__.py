"""The papers' tables: each row is a recipe with a few keys changed."""
