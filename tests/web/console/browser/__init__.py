"""Makes `shared_site`, whose scope is this package, stop before the other tests run."""
