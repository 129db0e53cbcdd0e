//! As much of the format of etcd's write-ahead log as the launcher needs.
//!
//! A segment is a run of frames. Each has a little-endian u64, with the record's length in its low
//! 56 bits and, if the top bit is set, a padding count in the next three. Zero ends the log. A
//! buffer grows only with the bytes that are read, never by a length in the file.

use std::io::{self, BufReader, Read, Seek, Write};

use membership::{ClusterId, Identity, MemberId};
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

const METADATA: u64 = 1;
const ENTRY: u64 = 2;
const HARD_STATE: u64 = 3;
const CRC: u64 = 4;
const SNAPSHOT: u64 = 5;

/// Enough for a record's own fields and the numbers at the start of its data.
const PREFIX: u64 = 96;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Unset if the metadata is missing or fails its checksum.
    pub identity: Option<Identity>,
    /// The log holds more than the header that etcd writes when it creates one.
    pub used: bool,
    /// The index and term of the last entry, and of the latest snapshot.
    pub entry: Option<(u64, u64)>,
    pub snapshot: Option<(u64, u64)>,
    /// The last index that is known to be committed.
    pub commit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Stop at the first sign of use.
    Head,
    Whole,
}

/// A torn or garbled record ends the log. Only a failure to read is an error.
pub fn summarize(mut segment: impl Read, extent: Extent) -> io::Result<Summary> {
    let mut summary = Summary::default();
    let mut previous_crc = 0;
    let mut prefix = Vec::new();
    while !(summary.used && extent == Extent::Head) && next_record(&mut segment, &mut prefix)? {
        let Some(([kind, crc, _], data)) = leading_fields(&prefix) else {
            break;
        };
        let [first, second, third] = leading_fields(data).map_or([0; 3], |(numbers, _)| numbers);
        match kind {
            CRC => previous_crc = crc as u32,
            METADATA if u64::from(crc32c::crc32c_append(previous_crc, data)) == crc => {
                summary.identity = Some(Identity {
                    member: MemberId(first),
                    cluster: ClusterId(second),
                });
            }
            // A later entry overrides an earlier one, and all that followed it.
            ENTRY => (summary.used, summary.entry) = (true, Some((third, second))),
            HARD_STATE => (summary.used, summary.commit) = (true, summary.commit.max(third)),
            SNAPSHOT if first == 0 => {}
            SNAPSHOT => {
                (summary.used, summary.snapshot) =
                    (true, summary.snapshot.max(Some((first, second))));
            }
            _ => break,
        }
    }
    Ok(summary)
}

/// What one record says, without its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record {
    Entry { index: u64 },
    HardState { commit: u64 },
    Snapshot { index: u64 },
    Other,
}

/// The next record of a segment that etcd is writing, and its size. Unset if there is none yet.
pub fn skim(segment: &mut BufReader<impl Read + Seek>) -> io::Result<Option<(Record, u64)>> {
    let Some((length, padding)) = next_frame(segment)? else {
        return Ok(None);
    };
    let mut prefix = Vec::new();
    let read = segment.take(length.min(PREFIX)).read_to_end(&mut prefix)? as u64;
    let Some(([kind, ..], data)) = leading_fields(&prefix).filter(|_| read == length.min(PREFIX))
    else {
        return Ok(None);
    };
    // The length of its data is still one of the file's zeros.
    if data.is_empty() && matches!(kind, ENTRY | HARD_STATE | SNAPSHOT) {
        return Ok(None);
    }
    segment.seek_relative((length + padding - read) as i64)?;
    let record = leading_fields(data).map(|([first, _, third], _)| match kind {
        ENTRY => Record::Entry { index: third },
        HARD_STATE => Record::HardState { commit: third },
        SNAPSHOT => Record::Snapshot { index: first },
        _ => Record::Other,
    });
    let record = record.filter(|it| !matches!(it, Record::Entry { index: 0 }));
    Ok(record.map(|record| (record, 8 + length + padding)))
}

/// Copies a segment up to its first torn record. Returns the checksum to go on from.
pub fn copy_intact(mut segment: impl Read, copy: &mut impl Write) -> io::Result<u32> {
    let (mut crc, mut record) = (0, Vec::new());
    while let Some((length, padding)) = next_frame(&mut segment)? {
        record.clear();
        (&mut segment)
            .take(length + padding)
            .read_to_end(&mut record)?;
        let Some((bytes, ([kind, expected, _], data))) =
            (record.get(..length as usize)).and_then(|bytes| Some((bytes, leading_fields(bytes)?)))
        else {
            break;
        };
        if kind != CRC && u64::from(crc32c::crc32c_append(crc, data)) != expected {
            break;
        }
        crc = expected as u32;
        write_frame(copy, bytes)?;
    }
    Ok(crc)
}

/// Appends a hard state by which all entries up to `index` are committed.
pub fn append_commit(segment: &mut impl Write, crc: u32, term: u64, index: u64) -> io::Result<()> {
    let (mut state, mut record) = (Vec::new(), Vec::new());
    for number in [1 << 3, term, 2 << 3, 0, 3 << 3, index] {
        encode_varint(number, &mut state);
    }
    let crc = crc32c::crc32c_append(crc, &state).into();
    for number in [
        1 << 3,
        HARD_STATE,
        2 << 3,
        crc,
        3 << 3 | 2,
        state.len() as u64,
    ] {
        encode_varint(number, &mut record);
    }
    write_frame(segment, &[record, state].concat())
}

fn write_frame(segment: &mut impl Write, record: &[u8]) -> io::Result<()> {
    let padding = record.len().next_multiple_of(8) - record.len();
    let flags = if padding > 0 {
        0x80 | padding as u64
    } else {
        0
    };
    segment.write_all(&(flags << 56 | record.len() as u64).to_le_bytes())?;
    segment.write_all(record)?;
    segment.write_all(&[0; 8][..padding])
}

/// The next record's length and padding. Unset at the end of the log.
fn next_frame(segment: &mut impl Read) -> io::Result<Option<(u64, u64)>> {
    let mut frame = [0; 8];
    match segment.read_exact(&mut frame) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let frame = u64::from_le_bytes(frame);
    let length = frame & ((1 << 56) - 1);
    let padding = if frame >> 63 == 1 {
        (frame >> 56) & 7
    } else {
        0
    };
    Ok((length > 0).then_some((length, padding)))
}

/// Puts the start of the next record into `prefix`. False at the end of the log.
fn next_record(segment: &mut impl Read, prefix: &mut Vec<u8>) -> io::Result<bool> {
    let Some((length, padding)) = next_frame(segment)? else {
        return Ok(false);
    };
    prefix.clear();
    let read = segment.take(length.min(PREFIX)).read_to_end(prefix)? as u64;
    let skipped = io::copy(&mut segment.take(length + padding - read), &mut io::sink())?;
    Ok(read + skipped == length + padding)
}

/// A protobuf message's varint fields 1 to 3, and what is present of its first field of bytes.
fn leading_fields(mut message: &[u8]) -> Option<([u64; 3], &[u8])> {
    let mut numbers = [0; 3];
    while !message.is_empty() {
        let key = decode_varint(&mut message).ok()?;
        let left = message.len();
        let value = decode_varint(&mut message).ok()?;
        // A number that is half written ends in one of the file's zeros, and so is too long.
        if left - message.len() != encoded_len_varint(value) {
            return None;
        }
        match (key >> 3, key & 7) {
            (field @ 1..=3, 0) => numbers[field as usize - 1] = value,
            (_, 2) => {
                return Some((
                    numbers,
                    &message[..value.min(message.len() as u64) as usize],
                ));
            }
            _ => return None,
        }
    }
    Some((numbers, &[]))
}
