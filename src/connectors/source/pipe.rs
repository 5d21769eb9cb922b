//! Standard input, named pipes and sockets.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use super::input::{Input, Place};
use super::tap::{Nature, Parcel, Spout, Tap};
use crate::config::max_batch;
use crate::connectors::format::{Chunker, Format};
use crate::error::{Error, ErrorKind, Result};

const READ_SIZE: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub fn tap<F: Format>(input: Input, format: F) -> Tap<F::Record> {
    let Input { is_bounded, resume, .. } = input;
    let what = format!("a {} of {}", if input.is_socket() { "socket" } else { "pipe" }, format.describe());
    let nature = Nature { what, is_bounded, resume, may_block_for_good: !input.is_socket(), room: 4 };
    let format = Arc::new(format);
    Tap::new(nature, move |spout| {
        let chunker = |origin: String| Chunker::new(Arc::clone(&format), origin.into(), input.max_line);
        let at_end = |_: &mut Chunker<F>| spout.give_way_to_a_stop();
        let read = match &input.place {
            Place::Socket(address) => {
                return follow(address, input.retries, || chunker(address.clone()), spout);
            }
            Place::NamedPipe(path) => File::open(path)
                .map_err(|cause| Error::io(path.display(), cause))
                .and_then(|file| pour(file, &mut chunker(path.display().to_string()), spout, at_end)),
            Place::Memory(bytes) => pour(&bytes[..], &mut chunker("the text".into()), spout, |_| {}),
            _ => pour(io::stdin(), &mut chunker("standard input".into()), spout, at_end),
        };
        // Reading on after an error would start in the middle of a record.
        read.map_err(
            |error| if error.kind().can_be_retried() { error.of_kind(ErrorKind::Permanent) } else { error },
        )
    })
}

/// Hands on every whole record that has been read, also after a stop.
fn pour<F: Format>(
    mut reader: impl Read,
    chunker: &mut Chunker<F>,
    spout: &Spout<F::Record>,
    at_end: impl Fn(&mut Chunker<F>),
) -> Result<()> {
    loop {
        while let Some(chunk) = chunker.cut()? {
            for run in chunk.decode(max_batch::<F::Record>()) {
                spout.send(Parcel::Many(run.records));
                run.bad.into_iter().for_each(|bad| spout.send(Parcel::Bad(Box::new(bad))));
            }
        }
        if chunker.has_ended() || spout.is_stopped() {
            return Ok(());
        }
        chunker.fill(&mut reader, READ_SIZE)?;
        // A stop ends the connection, perhaps in the middle of a record.
        if chunker.has_ended() {
            at_end(chunker);
            if spout.is_stopped() {
                return Ok(());
            }
        }
    }
}

/// Reads one connection after another. Once the retries are spent, the input ends if the last
/// connection was closed in good order.
fn follow<F: Format>(
    address: &str,
    (retries, delay): (u32, Duration),
    new_chunker: impl Fn() -> Chunker<F>,
    spout: &Spout<F::Record>,
) -> Result<()> {
    let (mut retries_left, mut was_closed) = (retries, false);
    loop {
        let outcome = match connect(address).and_then(|socket| Ok((socket.try_clone()?, socket))) {
            Ok((handle, socket)) => {
                let mut chunker = new_chunker();
                spout.interrupt_with(Some(Box::new(move || _ = handle.shutdown(Shutdown::Both))));
                // A server that is expected back may have died in the middle of a record.
                let read = pour(socket, &mut chunker, spout, |chunker| {
                    let fragment =
                        (retries > 0 && !spout.is_stopped()).then(|| chunker.take_fragment()).flatten();
                    fragment.into_iter().for_each(|bad| spout.send(Parcel::Bad(Box::new(bad))));
                });
                spout.interrupt_with(None);
                retries_left = if chunker.has_had_input() { retries } else { retries_left };
                was_closed = read.is_ok();
                match read {
                    Err(error) if error.kind() != ErrorKind::Io => return Err(error),
                    read => read.map_err(|error| error.of_kind(ErrorKind::Connector)),
                }
            }
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                return Err(Error::invalid(format_args!("{address:?} is not an address; write HOST:PORT")));
            }
            Err(_) if was_closed => Ok(()),
            Err(cause) => Err(Error::connector(cause).context(format_args!("cannot connect to {address}"))),
        };
        if retries_left == 0 && !spout.is_stopped() {
            return outcome;
        }
        retries_left = retries_left.saturating_sub(1);
        outcome.unwrap_or_else(|error| log::warn!("{error}; trying again in {delay:?}"));
        spout.pause(delay);
        if spout.is_stopped() {
            return Ok(());
        }
    }
}

fn connect(address: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECT_TIMEOUT));
    }
    outcome
}
