//! Configuration releases pushed to every instance.
