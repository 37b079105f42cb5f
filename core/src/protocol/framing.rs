//! Frames on a stream: a four-byte big-endian length, then that many bytes of CBOR.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::codec::Cbor;
use crate::transport::{Reader, Writer};

const LENGTH_BYTES: usize = 4;
const MIN_READ_BYTES: usize = 2 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
/// The most that a reader or writer usually keeps between uses. A server has thousands.
const KEPT_BYTES: usize = 16 << 10;

/// Appends `value` to `out` as one frame.
pub fn put_frame(value: &impl Cbor, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    value.encode(out);
    let length = (out.len() - start - LENGTH_BYTES) as u32;
    out[start..start + LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
}

/// Reads frames. Memory grows only with bytes that have really arrived.
pub struct FrameReader {
    reader: Reader,
    buffer: BytesMut,
    max_frame_bytes: usize,
    read_bytes: usize,
    kept_bytes: usize,
}

impl FrameReader {
    /// Reads from `reader`, refusing frames over `max_frame_bytes`.
    pub fn new(reader: Reader, max_frame_bytes: usize) -> Self {
        let (read_bytes, kept_bytes) = (MIN_READ_BYTES, KEPT_BYTES);
        Self { reader, buffer: BytesMut::new(), max_frame_bytes, read_bytes, kept_bytes }
    }

    /// Keeps its buffer after frames of up to this size. That suits a few busy streams.
    pub fn keeping(self, kept_bytes: usize) -> Self {
        Self { kept_bytes, ..self }
    }

    /// The next frame, if it has already arrived whole.
    pub fn buffered<T: Cbor>(&mut self) -> io::Result<Option<T>> {
        let Some(length) = self.length()? else { return Ok(None) };
        let Some(body) = self.buffer[LENGTH_BYTES..].get(..length) else { return Ok(None) };
        let value =
            T::from_cbor(body).map_err(|e| io::Error::new(io::ErrorKind::InvalidData, e))?;
        self.buffer.advance(LENGTH_BYTES + length);
        if length > self.kept_bytes && self.buffer.len() < self.kept_bytes {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(value))
    }

    /// Waits for the next frame. Cancel safe.
    pub async fn next<T: Cbor>(&mut self) -> io::Result<T> {
        loop {
            if let Some(value) = self.buffered()? {
                return Ok(value);
            }
            self.fill().await?;
        }
    }

    /// Makes the next read a small one.
    pub fn slow_down(&mut self) {
        self.read_bytes = MIN_READ_BYTES;
    }

    /// Waits for the length of the next frame. Cancel safe.
    pub async fn next_length(&mut self) -> io::Result<usize> {
        loop {
            if let Some(length) = self.length()? {
                return Ok(length);
            }
            self.fill().await?;
        }
    }

    fn length(&self) -> io::Result<Option<usize>> {
        let Some(length) = self.buffer.first_chunk::<LENGTH_BYTES>() else { return Ok(None) };
        let (length, limit) = (u32::from_be_bytes(*length) as usize, self.max_frame_bytes);
        if length > limit {
            let message = format!("a frame of {length} bytes is over the limit of {limit}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(Some(length))
    }

    async fn fill(&mut self) -> io::Result<()> {
        self.buffer.reserve(self.read_bytes);
        let room = &mut (&mut self.buffer).limit(self.read_bytes);
        match self.reader.read_buf(room).await? {
            0 => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the stream ended")),
            // Busy streams read in large batches; idle ones keep a small buffer.
            read => self.read_bytes = (read * 2).clamp(MIN_READ_BYTES, MAX_READ_BYTES),
        }
        Ok(())
    }
}

/// Gathers frames, so that many go out in one write.
pub struct FrameWriter {
    writer: Writer,
    buffer: Vec<u8>,
    written: usize,
    kept_bytes: usize,
}

impl FrameWriter {
    /// Writes to `writer`.
    pub fn new(writer: Writer) -> Self {
        Self { writer, buffer: Vec::new(), written: 0, kept_bytes: KEPT_BYTES }
    }

    /// Keeps a buffer of up to this size. That suits a few busy streams.
    pub fn keeping(self, kept_bytes: usize) -> Self {
        Self { kept_bytes, ..self }
    }

    /// Queues one frame.
    pub fn push(&mut self, value: &impl Cbor) {
        // A stream that never catches up must not keep all that it has sent.
        if self.written > self.queued_bytes() {
            self.buffer.drain(..std::mem::take(&mut self.written));
        }
        put_frame(value, &mut self.buffer);
    }

    /// How many bytes are queued.
    pub fn queued_bytes(&self) -> usize {
        self.buffer.len() - self.written
    }

    /// Hands everything queued to the stream. Cancel safe: a later call goes on where this stopped.
    pub async fn flush(&mut self) -> io::Result<()> {
        while self.written < self.buffer.len() {
            match self.writer.write(&self.buffer[self.written..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.written += written,
            }
        }
        self.written = 0;
        self.buffer.clear();
        self.buffer.shrink_to(self.kept_bytes);
        Ok(())
    }
}
