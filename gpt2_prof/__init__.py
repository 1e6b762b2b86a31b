"""gpt2prof is used through its command line and its run folders. Every module here is internal."""

__version__ = "0.3.0"
