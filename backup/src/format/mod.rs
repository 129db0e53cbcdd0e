//! The bytes of a backup: a header, then the snapshot under zstd and, with a key, encrypted.

mod cipher;
mod header;
mod metadata;
#[cfg(test)]
mod tests;

use std::io::{self, BufReader, Read, Write};

use anyhow::{Result, bail, ensure};
use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use ring::digest::{Context, SHA256};

pub use cipher::Key;
use cipher::{Opener, Sealer};
use header::Header;
pub use metadata::{AuthState, Metadata, Name};
pub(crate) use metadata::{TIME, parse_time};

/// The version of the header and of the metadata that is written.
pub const FORMAT: u8 = 1;
const ZSTD_LEVEL: i32 = 1;
/// 8 MiB, so that a damaged frame cannot ask for much memory.
const LARGEST_WINDOW_LOG: u32 = 23;

/// Turns a snapshot into an object, piece by piece.
pub struct Encoder {
    zstd: zstd::Encoder<'static, Vec<u8>>,
    sealer: Option<Sealer>,
    /// Until it has gone out with the first piece.
    header: Vec<u8>,
    tally: Tally,
}

impl Encoder {
    pub fn new(key: Option<&Key>) -> Result<Encoder> {
        let header = Header::new(key)?;
        Ok(Encoder {
            zstd: zstd::Encoder::new(Vec::new(), ZSTD_LEVEL)?,
            sealer: key.map(|key| Sealer::new(key, &header)),
            header: header.to_bytes(),
            tally: Tally::default(),
        })
    }

    pub fn encode(&mut self, chunks: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        for chunk in chunks {
            self.zstd.write_all(chunk.as_ref())?;
        }
        let mut piece = std::mem::take(&mut self.header);
        let compressed = self.zstd.get_mut();
        match &mut self.sealer {
            Some(sealer) => sealer.seal(compressed, &mut piece)?,
            None => piece.extend_from_slice(compressed),
        }
        compressed.clear();
        self.tally.add(&piece);
        Ok(piece)
    }

    /// The last piece, and the size and hash of all.
    pub fn finish(mut self) -> Result<(Vec<u8>, Tally)> {
        let (mut piece, compressed) = (self.header, self.zstd.finish()?);
        match self.sealer {
            Some(sealer) => sealer.finish(&compressed, &mut piece)?,
            None => piece.extend(compressed),
        }
        self.tally.add(&piece);
        Ok((piece, self.tally))
    }
}

/// The plain snapshot in one of our objects, in a compressed file, or in a file that is just that.
pub fn decode<'a>(mut object: impl Read + 'a, key: Option<&Key>) -> Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    object.by_ref().take(4).read_to_end(&mut start)?;
    let ours = start == header::MAGIC;
    let mut object = io::Cursor::new(start.clone()).chain(object);
    let header = ours.then(|| Header::read(&mut object)).transpose()?;
    let encrypted = header.filter(|header| header.encryption.is_some());
    let compressed: Box<dyn Read> = match (encrypted, key) {
        (Some(header), Some(key)) => {
            let Some(key) = key.opening(&header) else {
                bail!("it was encrypted with another key");
            };
            Box::new(Opener::new(&key, &header, object))
        }
        (Some(_), None) => bail!("it is encrypted, and no encryption key was given"),
        // Or whoever can write to the store could pass off any data as a backup.
        (None, Some(_)) => bail!(
            "it is not encrypted, but an encryption key was given; leave the key out if you trust it"
        ),
        (None, None) if ours => Box::new(object),
        (None, None) => match start[..] {
            [0x28, 0xb5, 0x2f, 0xfd] => Box::new(object),
            [0x1f, 0x8b, ..] => return Ok(Box::new(MultiGzDecoder::new(object))),
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => return Ok(Box::new(ZlibDecoder::new(object))),
            [b'P', b'K', 3, 4] => return first_in_zip(object),
            [0xfd, b'7', b'z', b'X'] => bail!("it is compressed with xz; unpack it first"),
            [b'B', b'Z', b'h', _] => bail!("it is compressed with bzip2; unpack it first"),
            _ => return Ok(Box::new(object)),
        },
    };
    let mut zstd = zstd::Decoder::with_buffer(BufReader::with_capacity(1 << 17, compressed))?;
    zstd.window_log_max(LARGEST_WINDOW_LOG)?;
    Ok(Box::new(zstd))
}

/// As k3s and RKE2 write it. Go puts a file's length after its data, which zip libraries cannot read
/// from a stream; a snapshot says where it ends, and has a hash.
fn first_in_zip<'a>(mut object: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
    let mut header = [0; 30];
    object.read_exact(&mut header)?;
    let field = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
    io::copy(
        &mut object.by_ref().take(field(26) + field(28)),
        &mut io::sink(),
    )?;
    match (field(6) & 1, field(8)) {
        (0, 0) => Ok(Box::new(object)),
        (0, 8) => Ok(Box::new(DeflateDecoder::new(object))),
        _ => bail!("it is a zip file with a password, or not under deflate; unpack it first"),
    }
}

/// The size and the SHA-256 of an object.
pub struct Tally {
    pub size: u64,
    hash: Context,
}

impl Default for Tally {
    fn default() -> Tally {
        Tally {
            size: 0,
            hash: Context::new(&SHA256),
        }
    }
}

impl Tally {
    pub fn add(&mut self, bytes: &[u8]) {
        self.size += bytes.len() as u64;
        self.hash.update(bytes);
    }

    pub fn sha256(self) -> String {
        hex(self.hash.finish().as_ref())
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    use ring::rand::{SecureRandom, SystemRandom};
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    ensure!(filled.is_ok(), "the system gives no random numbers");
    Ok(bytes)
}
