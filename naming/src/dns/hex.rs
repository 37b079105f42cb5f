//! An IP address as one DNS label.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(super) fn of_ip(ip: IpAddr) -> String {
    match ip {
        IpAddr::V4(ip) => format!("{:08x}", ip.to_bits()),
        IpAddr::V6(ip) => format!("{:032x}", ip.to_bits()),
    }
}

pub(super) fn parse_ip(hex: &str) -> Option<IpAddr> {
    match hex.len() {
        // `from_str_radix` takes a sign.
        _ if hex.starts_with('+') => None,
        8 => Some(Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?).into()),
        32 => Some(Ipv6Addr::from_bits(u128::from_str_radix(hex, 16).ok()?).into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_one_label() {
        assert_eq!(parse_ip("0a000007"), Some(IpAddr::from([10, 0, 0, 7])));
        assert_eq!(parse_ip("+a000007"), None);
        assert_eq!(parse_ip("+0000000000000000000000000000001"), None);
    }
}
