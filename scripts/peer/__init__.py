"""PyTorch and transformers as ptrain's peer: the source of oracles, and the rival in benchmarks."""
