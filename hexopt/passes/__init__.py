"""Graph-to-graph transforms. `pipelines` lists them in order."""
