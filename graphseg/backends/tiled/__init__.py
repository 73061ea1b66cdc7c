"""Out-of-core work on Dask arrays, with the results of a run in memory. It imports Dask."""
