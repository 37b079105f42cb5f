//! A local copy of a subtree that stays current.
