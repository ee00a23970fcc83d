"""Parsing of tables, and conversion of wide, long and year-by-month tables to fields."""
