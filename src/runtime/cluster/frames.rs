//! Mail between processes as bytes.

use std::io;

use serde::{Deserialize, Serialize};
use timely::bytes::arc::{Bytes, BytesMut};
use timely::communication::Bytesable;

use super::mirror::Figures;
use super::notes::Note;
use super::packed::pack;
use crate::runtime::plan::NodeId;
use crate::time::Millis;

/// What a frame begins with. Mail is for an instance and one of its channels.
#[derive(Serialize, Deserialize)]
pub enum Envelope {
    /// With the input of the plan whose wire wrote the batch that follows.
    Batch(usize, usize, (NodeId, usize)),
    Idle(usize, usize, bool),
    Barrier(usize, usize, u64),
    End(usize, usize),
    Credit(usize, usize),
    Demand(usize, Millis),
    Figures(Figures),
    Note(usize, Note),
}

pub fn frame(envelope: &Envelope) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack(&mut bytes, envelope).expect("an envelope is plain data, and shares are sent in pieces");
    bytes
}

/// What timely carries at once: frames, each after its length.
pub enum Bundle {
    Outgoing(Vec<Vec<u8>>),
    Incoming(Bytes),
}

impl Bundle {
    pub fn frames(self) -> impl Iterator<Item = Bytes> {
        let mut rest = match self {
            Self::Incoming(bytes) => bytes,
            // One for this process has not been through a socket.
            own => {
                let mut bytes = Vec::new();
                own.into_bytes(&mut bytes);
                let length = bytes.len();
                BytesMut::from(bytes).extract_to(length)
            }
        };
        std::iter::from_fn(move || {
            let length = u64::from_le_bytes(*rest.first_chunk()?);
            rest.extract_to(8);
            Some(rest.extract_to(length as usize))
        })
    }
}

impl Bytesable for Bundle {
    fn from_bytes(bytes: Bytes) -> Self {
        Self::Incoming(bytes)
    }

    fn length_in_bytes(&self) -> usize {
        match self {
            Self::Outgoing(frames) => frames.iter().map(|frame| 8 + frame.len()).sum(),
            Self::Incoming(bytes) => bytes.len(),
        }
    }

    fn into_bytes<W: io::Write>(&self, writer: &mut W) {
        let _into_memory = match self {
            Self::Outgoing(frames) => frames.iter().try_for_each(|frame| {
                writer.write_all(&(frame.len() as u64).to_le_bytes()).and(writer.write_all(frame))
            }),
            Self::Incoming(bytes) => writer.write_all(bytes),
        };
    }
}
