//! The records that answer one question.

use std::net::{IpAddr, Ipv6Addr};

use hickory_server::proto::op::{Query, ResponseCode};
use hickory_server::proto::rr::rdata::{NS, SOA, SRV};
use hickory_server::proto::rr::{DNSClass, Name, RData, Record, RecordType};

use super::catalog::Catalog;
use super::hex;
use super::pool::{Pool, ip_of};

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
    /// A service or a branch, by its name in lower case.
    Service(String),
}

pub(super) struct Zone {
    domain: Name,
    pub ttl: u32,
    /// Where this server listens, unless that is a wildcard.
    pub own_ip: Option<IpAddr>,
    pub catalog: Catalog,
}

impl Zone {
    /// `None` if the domain is the root, or leaves no room for the names below it.
    pub fn new(mut domain: Name, ttl: u32) -> Option<Self> {
        domain.set_fqdn(true);
        let zone = Self { domain, ttl, own_ip: None, catalog: Catalog::default() };
        zone.name_of(Ipv6Addr::LOCALHOST.into()).filter(|_| !zone.domain.is_root()).map(|_| zone)
    }

    pub fn answer(&self, query: &Query) -> Answer {
        let (name, wanted) = (query.name(), query.query_type());
        let is_transfer = matches!(wanted, RecordType::AXFR | RecordType::IXFR);
        if !self.domain.zone_of(name) || query.query_class() != DNSClass::IN || is_transfer {
            return Answer::refusal(ResponseCode::Refused);
        }
        let mut answer = Answer::refusal(ResponseCode::NoError);
        let found = self.subject(name).and_then(|subject| match subject {
            Subject::Apex => Some(vec![self.soa(), RData::NS(NS(self.name_server()))]),
            Subject::Branch => Some(Vec::new()),
            Subject::Address(ip) => Some(vec![ip.into()]),
            Subject::Service(service) => {
                let sample = |pool: &mut Pool| self.sample(pool, wanted, &mut answer.addresses);
                let branch = || self.catalog.is_suffix(&service).then(Vec::new);
                self.catalog.draw(&service, sample).or_else(branch)
            }
        });
        if found.is_none() {
            answer.code = ResponseCode::NXDomain;
        }
        let mut found = found.unwrap_or_default();
        found.retain(|data| data.record_type() == wanted || wanted == RecordType::ANY);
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
            [label, "addr"] => return hex::parse_ip(label).map(Subject::Address),
            [ref parts @ .., "_tcp" | "_udp", "service"] => {
                let service = parts.join(".");
                service.strip_prefix('_').unwrap_or(&service).to_owned()
            }
            [ref parts @ .., "service"] => parts.join("."),
            _ => return None,
        };
        Some(Subject::Service(service))
    }

    /// In random order, since most programs call the first address.
    fn sample(
        &self,
        pool: &mut Pool,
        wanted: RecordType,
        addresses: &mut Vec<Record>,
    ) -> Vec<RData> {
        let families: &[bool] = match wanted {
            RecordType::SRV => {
                let instances = pool.instances(MAX_RECORDS).into_iter();
                return instances
                    .filter_map(|(at, weight)| self.srv(&at, weight, addresses))
                    .collect();
            }
            RecordType::A => &[false],
            RecordType::AAAA => &[true],
            RecordType::ANY => &[false, true],
            _ => &[],
        };
        families
            .iter()
            .flat_map(|is_ipv6| pool.ips(*is_ipv6, MAX_RECORDS))
            .map(RData::from)
            .collect()
    }

    fn srv(&self, address: &str, weight: u32, addresses: &mut Vec<Record>) -> Option<RData> {
        let (host, port) = address.rsplit_once(':')?;
        let mut target = match ip_of(address) {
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
        Some(RData::SRV(SRV::new(0, weight.try_into().ok()?, port.parse().ok()?, target)))
    }

    fn name_of(&self, ip: IpAddr) -> Option<Name> {
        self.domain.prepend_label("addr").and_then(|name| name.prepend_label(hex::of_ip(ip))).ok()
    }

    /// Without an address of its own it is the domain itself, as RFC 6303 has it for local zones.
    fn name_server(&self) -> Name {
        self.own_ip.and_then(|ip| self.name_of(ip)).unwrap_or_else(|| self.domain.clone())
    }

    fn soa(&self) -> RData {
        RData::SOA(SOA::new(
            self.name_server(),
            self.domain.clone(),
            1,
            3600,
            600,
            86_400,
            self.ttl,
        ))
    }

    fn record(&self, name: &Name, data: RData) -> Record {
        Record::from_rdata(name.clone(), self.ttl, data)
    }
}
