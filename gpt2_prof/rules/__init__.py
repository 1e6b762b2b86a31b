"""The assignment's rules, judged on what a build can run."""
