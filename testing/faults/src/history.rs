//! Whether a history of calls on versioned registers is linearizable.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use porcupine_rs::{CheckResult, Model, Operation};

const CHECK_TIME: Duration = Duration::from_secs(120);

pub type History = Vec<Operation<Registers>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Register {
    pub value: i64,
    pub version: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Ask {
    Read,
    Set(i64),
    SetIf { version: u64, value: i64 },
    Add(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Read(Register),
    Version(u64),
    Refused,
    Sum(i64),
}

#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub key: usize,
    pub ask: Ask,
    /// `None` if the session expired first.
    pub answer: Option<Answer>,
}

impl Call {
    /// A call in doubt may take effect at any later time, which includes never.
    pub fn between(self, client: u32, began: i64, ended: i64) -> Operation<Registers> {
        let return_time = if self.answer.is_some() { ended } else { i64::MAX };
        Operation {
            client_id: Some(client),
            call_time: began,
            return_time,
            op: self,
            metadata: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Registers;

impl Model for Registers {
    type State = Register;
    type Op = Call;
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<History> {
        let mut by_key: BTreeMap<usize, History> = BTreeMap::new();
        history.iter().for_each(|call| by_key.entry(call.op.key).or_default().push(call.clone()));
        by_key.into_values().collect()
    }

    fn init() -> Register {
        Register::default()
    }

    fn step(&old: &Register, call: &Call) -> (bool, Register) {
        let holding = |value| Register { value, version: old.version + 1 };
        let (expected, new) = match call.ask {
            Ask::Read => (Answer::Read(old), old),
            Ask::SetIf { version, .. } if version != old.version => (Answer::Refused, old),
            Ask::Set(value) | Ask::SetIf { value, .. } => {
                (Answer::Version(old.version + 1), holding(value))
            }
            Ask::Add(amount) => (Answer::Sum(old.value + amount), holding(old.value + amount)),
        };
        (call.answer.is_none_or(|answer| answer == expected), new)
    }
}

pub fn verdict(history: &History) -> CheckResult {
    porcupine_rs::check_operations_timeout(history, CHECK_TIME)
}

/// Draws a history that is not linearizable into `picture`.
pub fn check(history: &History, picture: &Path) -> Result<()> {
    match verdict(history) {
        CheckResult::Ok => Ok(()),
        CheckResult::Unknown => bail!("the checker ran out of time; try fewer rounds"),
        CheckResult::Illegal => {
            let (_, attempts) = porcupine_rs::check_operations_info_timeout(history, CHECK_TIME);
            porcupine_rs::visualize_path(&attempts, picture)?;
            bail!("the history is not linearizable; {picture:?} shows where")
        }
    }
}

/// Makes one read repeat an earlier answer, though a later one was known before it began.
pub fn with_a_stale_read(mut history: History) -> Option<History> {
    history.sort_by_key(|call| call.call_time);
    let is_read = |call: &Operation<Registers>| matches!(call.op.answer, Some(Answer::Read(_)));
    let next_read = |after: &Operation<Registers>| {
        history.iter().position(|call| {
            let is_later = call.op.key == after.op.key && call.call_time > after.return_time;
            is_read(call) && is_later && call.op.answer != after.op.answer
        })
    };
    let old = history.iter().find(|call| is_read(call))?;
    let (stale, answer) = (next_read(&history[next_read(old)?])?, old.op.answer);
    history[stale].op.answer = answer;
    Some(history)
}

#[cfg(test)]
mod tests {
    use super::Answer::{Refused, Sum, Version};
    use super::Ask::{Add, Read, Set, SetIf};
    use super::*;

    fn holds(calls: &[(i64, i64, Ask, Option<Answer>)]) -> bool {
        let timed =
            |&(began, ended, ask, answer)| Call { key: 0, ask, answer }.between(0, began, ended);
        verdict(&calls.iter().map(timed).collect()) == CheckResult::Ok
    }

    fn saw(value: i64, version: u64) -> Option<Answer> {
        Some(Answer::Read(Register { value, version }))
    }

    #[test]
    fn a_read_may_miss_a_write_only_while_they_overlap() {
        assert!(holds(&[(0, 3, Set(7), Some(Version(1))), (2, 4, Read, saw(0, 0))]));
        assert!(!holds(&[(0, 1, Set(7), Some(Version(1))), (2, 4, Read, saw(0, 0))]));
    }

    #[test]
    fn a_write_that_is_lost_or_doubled_is_rejected() {
        assert!(holds(&[(0, 1, Add(1), Some(Sum(1))), (2, 3, Add(1), Some(Sum(2)))]));
        assert!(!holds(&[(0, 1, Add(1), Some(Sum(1))), (2, 3, Add(1), Some(Sum(1)))]));
        assert!(!holds(&[(0, 1, Add(1), Some(Sum(1))), (2, 3, Read, saw(2, 2))]));
    }

    #[test]
    fn of_two_writes_on_one_version_exactly_one_wins() {
        let race = |one, other| {
            let ask = SetIf { version: 0, value: 1 };
            holds(&[(0, 5, ask, Some(one)), (0, 5, ask, Some(other))])
        };
        assert!(race(Refused, Version(1)));
        assert!(!race(Version(1), Version(2)));
        assert!(!race(Refused, Refused));
    }

    #[test]
    fn a_write_in_doubt_happens_late_or_never_but_is_not_undone() {
        let then =
            |one, other| holds(&[(0, 1, Set(7), None), (2, 3, Read, one), (4, 5, Read, other)]);
        assert!(then(saw(0, 0), saw(0, 0)));
        assert!(then(saw(0, 0), saw(7, 1)));
        assert!(!then(saw(7, 1), saw(0, 0)));
    }
}
