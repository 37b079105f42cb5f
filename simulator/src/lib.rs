//! Deterministic simulation of a zabra ensemble.
