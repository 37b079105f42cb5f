//! zabra's web console.
