//! A connection as timely sees it: one that never fails.
//!
//! timely panics at an I/O error, and a second panic while it unwinds would abort the host. So this
//! passes on whole frames only, and turns any failure into the frame that ends a stream cleanly.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::Arc;

use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::networking::MessageHeader;

const BUFFER: usize = 256 << 10;
const LAST_FRAME: MessageHeader =
    MessageHeader { channel: 0, source: 0, target_lower: 0, target_upper: 0, length: 0, seqno: 0 };

/// Is told why the peer has gone, once every frame before that has been handed over.
pub type OnLoss = Arc<dyn Fn(io::Error) + Send + Sync>;

pub struct Socket {
    stream: Arc<TcpStream>,
    on_loss: OnLoss,
    buffer: Vec<u8>,
    /// The whole frames in the buffer that timely has yet to read, and the end of what follows them.
    ready: Range<usize>,
    filled: usize,
    has_ended: bool,
}

impl Socket {
    pub fn new(stream: Arc<TcpStream>, on_loss: OnLoss) -> Self {
        Self { stream, on_loss, buffer: Vec::new(), ready: 0..0, filled: 0, has_ended: false }
    }

    fn receive_frames(&mut self) -> io::Result<()> {
        self.buffer.copy_within(self.ready.end..self.filled, 0);
        (self.filled, self.ready) = (self.filled - self.ready.end, 0..0);
        loop {
            while let Some(header) = MessageHeader::try_read(&self.buffer[self.ready.end..self.filled]) {
                match header.length {
                    0 if self.ready.is_empty() => return Err(io::ErrorKind::UnexpectedEof.into()),
                    0 => break,
                    _ => self.ready.end += header.required_bytes(),
                }
            }
            if !self.ready.is_empty() {
                return Ok(());
            }
            self.buffer.resize((2 * self.filled).max(BUFFER), 0);
            match (&*self.stream).read(&mut self.buffer[self.filled..]) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => self.filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Read for Socket {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.ready.is_empty()
            && !self.has_ended
            && let Err(cause) = self.receive_frames()
        {
            // This also frees a write that is blocked, and tells a peer that is leaving that it may go.
            let _already_closed = self.stream.shutdown(Shutdown::Both);
            (self.on_loss)(cause);
            self.buffer.clear();
            LAST_FRAME.write_to(&mut self.buffer)?;
            (self.ready, self.has_ended) = (0..self.buffer.len(), true);
        }
        let count = (&self.buffer[self.ready.clone()]).read(into)?;
        self.ready.start += count;
        Ok(count)
    }
}

impl Write for Socket {
    /// After a failure nothing more may get through. The reading side reports it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.has_ended && (&*self.stream).write_all(bytes).is_err() {
            self.has_ended = true;
            let _already_closed = self.stream.shutdown(Shutdown::Both);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Socket {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self::new(Arc::clone(&self.stream), Arc::clone(&self.on_loss)))
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.stream.shutdown(how).or(Ok(()))
    }
}
