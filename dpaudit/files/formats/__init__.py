"""Reads each format into columns whose cells are still as the file has them."""
