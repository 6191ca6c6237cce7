from .lab import run_lab as run_lab
from .runner import reproduce_papers as reproduce_papers
