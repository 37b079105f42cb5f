//! The password that ZooKeeper gives a session. It follows from the id alone, so it is no secret.

use zabra_core::SessionId;
use zabra_core::protocol::Password;

const SEED_MASK: u64 = 0xb341_5c00;
/// The constants of `java.util.Random`, a linear congruential generator of 48 bits.
const MULTIPLIER: u64 = 0x5_deec_e66d;
const INCREMENT: u64 = 11;

pub(crate) fn of(session: SessionId) -> Password {
    let (mut password, mut state) = (Password::default(), session.0 ^ SEED_MASK ^ MULTIPLIER);
    for word in password.as_chunks_mut().0 {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
        *word = ((state >> 16) as u32).to_le_bytes();
    }
    password
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_what_javas_generator_gives() {
        let password = |id| u128::from_be_bytes(of(SessionId(id)));
        assert_eq!(password(0x0100_0012_3456_0000), 0x28dca4e895de729d466f3f4d668d25c0);
        assert_eq!(password(0xfe01_9abc_def0_0007), 0x1b5a59fea73ee59c7072814863752e96);
    }
}
