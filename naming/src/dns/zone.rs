//! The records that answer one question.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hickory_server::proto::op::{Query, ResponseCode};
use hickory_server::proto::rr::rdata::{SOA, SRV};
use hickory_server::proto::rr::{DNSClass, Name, RData, Record, RecordType};

use super::catalog::Catalog;
use crate::{Instance, Instances};

/// A larger service is answered with a random sample.
const MAX_RECORDS: usize = 64;

pub(super) struct Answer {
    pub code: ResponseCode,
    pub records: Vec<Record>,
    /// Tells resolvers how long to remember that there are no records.
    pub soa: Option<Record>,
    /// The addresses of SRV targets, which save asking for them.
    pub addresses: Vec<Record>,
}

impl Answer {
    pub fn refusal(code: ResponseCode) -> Self {
        Self { code, records: Vec::new(), soa: None, addresses: Vec::new() }
    }
}

/// What a name within the domain stands for.
enum Subject {
    Apex,
    /// Nothing, but there are names below it.
    Branch,
    Address(IpAddr),
    Service(Instances),
}

pub(super) struct Zone {
    domain: Name,
    pub ttl: u32,
    pub catalog: Catalog,
}

impl Zone {
    /// `None` if the domain is the root, or leaves no room for the names below it.
    pub fn new(mut domain: Name, ttl: u32) -> Option<Self> {
        domain.set_fqdn(true);
        let zone = Self { domain, ttl, catalog: Catalog::default() };
        zone.name_of(Ipv6Addr::LOCALHOST.into()).filter(|_| !zone.domain.is_root()).map(|_| zone)
    }

    pub fn answer(&self, query: &Query) -> Answer {
        let (name, wanted) = (query.name(), query.query_type());
        if !self.domain.zone_of(name) || query.query_class() != DNSClass::IN {
            return Answer::refusal(ResponseCode::Refused);
        }
        let mut answer = Answer::refusal(ResponseCode::NoError);
        let mut found: Vec<RData> = match self.subject(name) {
            Some(Subject::Apex) => vec![self.soa()],
            Some(Subject::Branch) => Vec::new(),
            Some(Subject::Address(ip)) => vec![ip.into()],
            Some(Subject::Service(instances)) if wanted == RecordType::SRV => {
                let sample = fastrand::choose_multiple(instances.iter(), MAX_RECORDS);
                sample.into_iter().filter_map(|one| self.srv(one, &mut answer.addresses)).collect()
            }
            Some(Subject::Service(instances)) => {
                let ips: BTreeSet<_> = instances.iter().filter_map(ip_of).collect();
                ips.into_iter().map(RData::from).collect()
            }
            None => {
                answer.code = ResponseCode::NXDomain;
                Vec::new()
            }
        };
        found.retain(|data| data.record_type() == wanted || wanted == RecordType::ANY);
        // Most programs call the first address.
        fastrand::shuffle(&mut found);
        let records = found.into_iter().take(MAX_RECORDS);
        answer.records = records.map(|data| self.record(name, data)).collect();
        answer.soa = answer.records.is_empty().then(|| self.record(&self.domain, self.soa()));
        answer
    }

    fn subject(&self, name: &Name) -> Option<Subject> {
        let labels = name.iter().take(name.iter().len() - self.domain.iter().len());
        let labels = labels.map(|label| String::from_utf8_lossy(label).to_ascii_lowercase());
        let labels: Vec<String> = labels.collect();
        let service = match labels.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] => return Some(Subject::Apex),
            ["service" | "addr"] | ["_tcp" | "_udp", "service"] => return Some(Subject::Branch),
            [hex, "addr"] => return parse_ip(hex).map(Subject::Address),
            [ref parts @ .., "_tcp" | "_udp", "service"] => {
                let service = parts.join(".");
                service.strip_prefix('_').unwrap_or(&service).to_owned()
            }
            [ref parts @ .., "service"] => parts.join("."),
            _ => return None,
        };
        let branch = || self.catalog.is_suffix(&service).then_some(Subject::Branch);
        self.catalog.instances(&service).map(Subject::Service).or_else(branch)
    }

    fn srv(&self, instance: &Instance, addresses: &mut Vec<Record>) -> Option<RData> {
        let (host, port) = instance.address.rsplit_once(':')?;
        let mut target = match ip_of(instance) {
            Some(ip) => {
                let target = self.name_of(ip)?;
                if addresses.iter().all(|known| known.name != target) {
                    addresses.push(self.record(&target, ip.into()));
                }
                target
            }
            None => Name::from_ascii(host).ok()?,
        };
        target.set_fqdn(true);
        Some(RData::SRV(SRV::new(0, instance.weight.try_into().ok()?, port.parse().ok()?, target)))
    }

    fn name_of(&self, ip: IpAddr) -> Option<Name> {
        let hex = match ip {
            IpAddr::V4(ip) => format!("{:08x}", ip.to_bits()),
            IpAddr::V6(ip) => format!("{:032x}", ip.to_bits()),
        };
        self.domain.prepend_label("addr").and_then(|name| name.prepend_label(hex)).ok()
    }

    fn soa(&self) -> RData {
        let domain = || self.domain.clone();
        RData::SOA(SOA::new(domain(), domain(), 1, 3600, 600, 86_400, self.ttl))
    }

    fn record(&self, name: &Name, data: RData) -> Record {
        Record::from_rdata(name.clone(), self.ttl, data)
    }
}

fn ip_of(instance: &Instance) -> Option<IpAddr> {
    instance.address.parse().ok().map(|socket: SocketAddr| socket.ip())
}

fn parse_ip(hex: &str) -> Option<IpAddr> {
    match hex.len() {
        8 => Some(Ipv4Addr::from_bits(u32::from_str_radix(hex, 16).ok()?).into()),
        32 => Some(Ipv6Addr::from_bits(u128::from_str_radix(hex, 16).ok()?).into()),
        _ => None,
    }
}
