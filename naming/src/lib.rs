//! Service registry, discovery and load balancing.
