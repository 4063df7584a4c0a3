"""Data sets over files that stay where they are, on a disk or in a bucket."""
