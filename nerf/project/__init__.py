"""The folder that `fit_project` and `smalti nerf fit` write, and how a fit in it resumes."""
