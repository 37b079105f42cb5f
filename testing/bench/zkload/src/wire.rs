//! The few ZooKeeper messages the workloads need: big-endian fields in length-prefixed frames.

use std::io::{Error, ErrorKind, Result};

pub const NOTIFICATION_XID: i32 = -1;
pub const NO_NODE: i32 = -101;
pub const NODE_EXISTS: i32 = -110;

const SESSION_TIMEOUT_MS: i32 = 30_000;
const ANY_VERSION: i32 = -1;
const ALL_PERMISSIONS: i32 = 31;

#[derive(Clone, Copy)]
pub enum Mode {
    Persistent = 0,
    PersistentSequential = 2,
    EphemeralSequential = 3,
}

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Create(&'a str, &'a [u8], Mode),
    Delete(&'a str),
    Get(&'a str),
    GetAndWatch(&'a str),
    Set(&'a str, &'a [u8]),
    Children(&'a str),
    Sync(&'a str),
    Close,
}

impl Request<'_> {
    /// Appends this request as one frame.
    pub fn encode(self, xid: i32, out: &mut Vec<u8>) {
        frame(out, |w| {
            w.int(xid);
            match self {
                Self::Create(path, data, mode) => {
                    w.int(1).text(path).bytes(data).open_acl().int(mode as i32)
                }
                Self::Delete(path) => w.int(2).text(path).int(ANY_VERSION),
                Self::Get(path) => w.int(4).text(path).flag(false),
                Self::GetAndWatch(path) => w.int(4).text(path).flag(true),
                Self::Set(path, data) => w.int(5).text(path).bytes(data).int(ANY_VERSION),
                Self::Children(path) => w.int(8).text(path).flag(false),
                Self::Sync(path) => w.int(9).text(path),
                Self::Close => w.int(-11),
            };
        });
    }
}

/// What a client presents to resume its session. The default asks for a new one.
#[derive(Clone, Default)]
pub struct Ticket {
    pub id: i64,
    pub password: Vec<u8>,
    pub last_zxid: i64,
}

impl Ticket {
    /// Appends the connect request as one frame.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let password: &[u8] = if self.id == 0 { &[0; 16] } else { &self.password };
        frame(out, |w| {
            w.int(0).long(self.last_zxid).int(SESSION_TIMEOUT_MS);
            w.long(self.id).bytes(password).flag(false);
        });
    }

    /// Takes in the connect response; `PermissionDenied` means the session has expired.
    pub fn accept(&mut self, mut response: Reader) -> Result<()> {
        let _protocol = response.int()?;
        if response.int()? <= 0 {
            return Err(Error::new(ErrorKind::PermissionDenied, "session expired"));
        }
        self.id = response.long()?;
        self.password = response.bytes()?.to_vec();
        Ok(())
    }
}

pub struct Reply<'a> {
    pub xid: i32,
    pub zxid: i64,
    pub code: i32,
    pub body: Reader<'a>,
}

impl<'a> Reply<'a> {
    pub fn decode(mut body: Reader<'a>) -> Result<Self> {
        let (xid, zxid, code) = (body.int()?, body.long()?, body.int()?);
        Ok(Self { xid, zxid, code, body })
    }

    /// The body, or an error if the server refused the request.
    pub fn ok(self) -> Result<Reader<'a>> {
        match self.code {
            0 => Ok(self.body),
            code => Err(Error::other(format!("server answered error {code}"))),
        }
    }
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| invalid("truncated reply"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(Error::other)
    }

    pub fn int(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// A byte string; the protocol's null reads as empty.
    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.int()?.max(0);
        self.take(length as usize)
    }

    pub fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| invalid("text is not UTF-8"))
    }

    /// Reads a whole Stat and returns its data version.
    pub fn stat_version(&mut self) -> Result<i32> {
        const STAT_BYTES: usize = 68;
        const VERSION_OFFSET: usize = 32;
        Reader(&self.take(STAT_BYTES)?[VERSION_OFFSET..]).int()
    }
}

pub fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidData, message)
}

fn frame(out: &mut Vec<u8>, body: impl FnOnce(&mut Writer)) {
    let start = out.len();
    body(Writer(out).int(0));
    let length = (out.len() - start - 4) as i32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    fn flag(&mut self, value: bool) -> &mut Self {
        self.raw(&[value.into()])
    }

    fn int(&mut self, value: i32) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn long(&mut self, value: i64) -> &mut Self {
        self.raw(&value.to_be_bytes())
    }

    fn bytes(&mut self, value: &[u8]) -> &mut Self {
        self.int(value.len() as i32).raw(value)
    }

    fn text(&mut self, value: &str) -> &mut Self {
        self.bytes(value.as_bytes())
    }

    fn open_acl(&mut self) -> &mut Self {
        self.int(1).int(ALL_PERMISSIONS).text("world").text("anyone")
    }
}
