"""Tells an operator whether a GPU cluster is fit for work, and which nodes are not."""

import sys

from nvcre._moved import Finder

__version__ = "0.1.0"

sys.meta_path.insert(0, Finder())
