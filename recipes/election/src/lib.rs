//! Master election and group membership.
