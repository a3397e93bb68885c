"""Categories and platforms as data, and the Argo Workflows built from them."""
