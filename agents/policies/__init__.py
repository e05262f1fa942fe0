"""Policy types, their kernels, and the dispatch that runs them."""
