"""Running a variant under nsys and ncu."""
