"""The `nvcre` command."""
