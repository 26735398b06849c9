"""The stored model, its validation and the verdict."""

from dpaudit.result.storage import Result as Result
from dpaudit.result.storage import load_results as load_results
