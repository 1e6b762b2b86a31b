"""Running the pipeline through Slurm: site profiles, job scripts, and what became of each job."""
