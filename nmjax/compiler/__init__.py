"""Everything that knows about jaxprs or XLA: staging, caching and the two back ends."""
