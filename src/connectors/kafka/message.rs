//! A message as a decoding function sees it, and the id that our sink puts in its headers.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::message::{BorrowedMessage, Headers, Message};
use serde::de::DeserializeOwned;

use crate::connectors::server::ledger::Tally;
use crate::time::Timestamp;

/// Its value is `WRITER-NUMBER`: 16 hexadecimal digits, and a decimal number that rises.
pub const ID_HEADER: &str = "greenwave-id";

pub fn write_id(id: &mut Vec<u8>, Tally { writer, records }: Tally) {
    id.clear();
    let _into_memory = write!(id, "{writer:016x}-{records}");
}

/// A message that has been read from Kafka.
pub struct KafkaMessage<'a>(pub(super) BorrowedMessage<'a>);

impl KafkaMessage<'_> {
    /// Its key, if it has one.
    pub fn key(&self) -> Option<&[u8]> {
        self.0.key()
    }

    /// Its value. A tombstone has none.
    pub fn value(&self) -> Option<&[u8]> {
        self.0.payload()
    }

    /// Its value, read as JSON. A tombstone reads as `null`, which an `Option` takes.
    pub fn json<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(self.value().unwrap_or(b"null"))
    }

    /// The value of its last header of this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let headers = self.0.headers()?;
        // The client panics at a name that is not UTF-8, which any producer could send.
        let at = |place| catch_unwind(AssertUnwindSafe(|| headers.try_get(place))).ok().flatten();
        (0..headers.count()).rev().filter_map(at).find(|header| header.key == name)?.value
    }

    /// The number of its partition.
    pub fn partition(&self) -> i32 {
        self.0.partition()
    }

    /// Its place in its partition.
    pub fn offset(&self) -> i64 {
        self.0.offset()
    }

    /// The time that its producer or its broker gave it.
    pub fn timestamp(&self) -> Option<Timestamp> {
        self.0.timestamp().to_millis().map(Timestamp::from_millis)
    }

    pub(super) fn id(&self) -> Option<Tally> {
        let (writer, number) = str::from_utf8(self.header(ID_HEADER)?).ok()?.split_once('-')?;
        Some(Tally { writer: u64::from_str_radix(writer, 16).ok()?, records: number.parse().ok()? })
    }
}
