//! A real zabra ensemble inside a test.
