"""Models on disk and in memory: loading, saving, shape analysis and the fused-node format."""
