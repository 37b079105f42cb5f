//! The generators and their service, against a real ensemble.

mod counters;
mod names;
#[cfg(feature = "service")]
mod service;
mod snowflake;

#[track_caller]
fn assert_distinct(mut ids: Vec<u64>) {
    ids.sort_unstable();
    assert_eq!(ids.windows(2).find(|pair| pair[0] == pair[1]), None);
}
