//! ChaCha20-Poly1305 in the STREAM construction, which also detects segments that were dropped,
//! repeated or reordered.

use std::io::{self, Read};
use std::path::Path;

use aead_stream::{DecryptorBE32, EncryptorBE32};
use anyhow::{Context, Result, anyhow, ensure};
use chacha20poly1305::ChaCha20Poly1305;
use ring::hkdf;

use super::header::Header;

/// The last segment is shorter, if need be empty: that is how a reader knows it.
pub(super) const SEGMENT: usize = 1 << 16;
pub(super) const TAG: usize = 16;
/// The key is not stretched, so a password would not do.
const SHORTEST_KEY: usize = 32;
const LONGEST_KEY: u64 = 4096;

/// The user's key. Each object is encrypted with a key of its own, derived from this one.
#[derive(Clone)]
pub struct Key {
    bytes: Vec<u8>,
    /// The file as it was saved, but for its final line breaks. The backups of `0f8c866` are
    /// encrypted with this.
    as_saved: Vec<u8>,
}

impl Key {
    pub fn load(path: &Path) -> Result<Key> {
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(LONGEST_KEY + 1).read_to_end(&mut bytes))
            .map_err(anyhow::Error::from)
            .and_then(|_| Key::new(bytes))
            .with_context(|| format!("reading the encryption key {}", path.display()))
    }

    /// A key of text counts without what editors add: a byte order mark, and space around its lines.
    pub fn new(mut bytes: Vec<u8>) -> Result<Key> {
        ensure!(
            (SHORTEST_KEY..=LONGEST_KEY as usize).contains(&bytes.len()),
            "a key has {SHORTEST_KEY} to {LONGEST_KEY} bytes; make one with `openssl rand -base64 32`"
        );
        let is_typed = |it: char| it.is_ascii_graphic() || it.is_whitespace();
        let text = transport::text(&bytes).filter(|it| it.chars().all(is_typed));
        let clean = text.map(|it| Vec::from_iter(it.trim().lines().map(str::trim)).join("\n"));
        while bytes.pop_if(|last| matches!(last, b'\r' | b'\n')).is_some() {}
        ensure!(bytes.len() >= SHORTEST_KEY - 2, "the key is mostly blank");
        Ok(Key {
            bytes: clean.map_or_else(|| bytes.clone(), String::into_bytes),
            as_saved: bytes,
        })
    }

    /// The form of this key that the object was encrypted with.
    pub(super) fn opening(&self, header: &Header) -> Option<Key> {
        let as_saved = Key {
            bytes: self.as_saved.clone(),
            ..self.clone()
        };
        [self.clone(), as_saved]
            .into_iter()
            .find(|it| header.is_for(it))
    }

    /// Stored in the header, to tell a wrong key from damage.
    pub(super) fn check(&self, salt: &[u8]) -> [u8; 32] {
        self.derive(salt, b"etcd-launcher backup 1 check")
    }

    /// Tells keys apart in an object's name or metadata. Zero stands for no key.
    pub(crate) fn id(&self) -> u32 {
        let [a, b, c, d, ..] = self.derive(&[], b"etcd-launcher backup 1 id");
        u32::from_be_bytes([a, b, c, d]).max(1)
    }

    pub(crate) fn for_digests(&self) -> [u8; 32] {
        self.derive(&[], b"etcd-launcher backup 1 digest")
    }

    fn for_object(&self, header: &Header) -> [u8; 32] {
        let salt = header.encryption.map(|it| it.salt).unwrap_or_default();
        self.derive(&salt, b"etcd-launcher backup 1 data")
    }

    fn derive(&self, salt: &[u8], purpose: &[u8]) -> [u8; 32] {
        let mut derived = [0; 32];
        hkdf::Salt::new(hkdf::HKDF_SHA256, salt)
            .extract(&self.bytes)
            .expand(&[purpose], hkdf::HKDF_SHA256)
            .and_then(|output| output.fill(&mut derived))
            .expect("HKDF-SHA256 gives 32 bytes");
        derived
    }
}

pub struct Sealer {
    stream: EncryptorBE32<ChaCha20Poly1305>,
    header: Vec<u8>,
    segment: Vec<u8>,
}

impl Sealer {
    /// The nonces start from zero, since no key is used for a second object.
    pub fn new(key: &Key, header: &Header) -> Sealer {
        Sealer {
            stream: EncryptorBE32::new(&key.for_object(header).into(), &Default::default()),
            header: header.to_bytes(),
            segment: Vec::with_capacity(SEGMENT + TAG),
        }
    }

    pub fn seal(&mut self, mut bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        while let Some((now, rest)) = bytes.split_at_checked(SEGMENT - self.segment.len()) {
            self.segment.extend_from_slice(now);
            (self.stream)
                .encrypt_next_in_place(&self.header, &mut self.segment)
                .map_err(|_| anyhow!("the snapshot is too large to encrypt"))?;
            out.append(&mut self.segment);
            bytes = rest;
        }
        self.segment.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.seal(bytes, out)?;
        (self.stream)
            .encrypt_last_in_place(&self.header, &mut self.segment)
            .map_err(|_| anyhow!("the snapshot is too large to encrypt"))?;
        out.append(&mut self.segment);
        Ok(())
    }
}

/// Hands out only bytes whose segment has been authenticated.
pub struct Opener<R> {
    /// None after the last segment.
    stream: Option<DecryptorBE32<ChaCha20Poly1305>>,
    header: Vec<u8>,
    object: R,
    segment: io::Cursor<Vec<u8>>,
}

impl<R: Read> Opener<R> {
    pub fn new(key: &Key, header: &Header, object: R) -> Opener<R> {
        let stream = DecryptorBE32::new(&key.for_object(header).into(), &Default::default());
        Opener {
            stream: Some(stream),
            header: header.to_bytes(),
            object,
            segment: io::Cursor::default(),
        }
    }

    fn open_next(&mut self) -> io::Result<()> {
        let Some(mut stream) = self.stream.take() else {
            return Ok(());
        };
        let mut segment = std::mem::take(&mut self.segment).into_inner();
        segment.clear();
        let whole = SEGMENT + TAG;
        (self.object.by_ref().take(whole as u64)).read_to_end(&mut segment)?;
        let opened = if segment.len() == whole {
            let opened = stream.decrypt_next_in_place(&self.header, &mut segment);
            self.stream = Some(stream);
            opened
        } else {
            stream.decrypt_last_in_place(&self.header, &mut segment)
        };
        opened.map_err(|_| io::Error::other("the key is right, but a segment is not authentic"))?;
        self.segment = io::Cursor::new(segment);
        Ok(())
    }
}

impl<R: Read> Read for Opener<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.segment.position() == self.segment.get_ref().len() as u64 {
            self.open_next()?;
        }
        self.segment.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "b3Blbi1zZXNhbWUtb3Blbi1zZXNhbWUt\nb3Blbi1zZXNhbWU=";

    fn saved_forms() -> Vec<Vec<u8>> {
        let utf_16 = format!("\u{feff}{CLEAN}\r\n");
        vec![
            format!("{CLEAN} \n").into(),
            format!("\u{feff}{CLEAN}").into(),
            format!("\t{}\r\n\r\n", CLEAN.replace('\n', " \r\n")).into(),
            utf_16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ]
    }

    fn opens(file: &[u8], encrypted_with: &Key) -> bool {
        let header = Header::new(Some(encrypted_with)).unwrap();
        Key::new(file.into()).unwrap().opening(&header).is_some()
    }

    #[test]
    fn a_key_is_the_same_however_its_file_was_saved() {
        let clean = Key::new(CLEAN.into()).unwrap();
        for file in saved_forms() {
            assert!(opens(&file, &clean), "{file:?}");
            assert!(opens(CLEAN.as_bytes(), &Key::new(file).unwrap()));
        }
        assert!(!opens(CLEAN.to_lowercase().as_bytes(), &clean));
    }

    #[test]
    fn a_file_opens_what_was_encrypted_with_its_very_bytes() {
        let binary = [&[b' '][..], &[0xf7; 30], b" "].concat();
        for file in saved_forms().into_iter().chain([binary.clone()]) {
            let end = file.iter().rposition(|it| !b"\r\n".contains(it)).unwrap();
            let released = Key {
                bytes: file[..=end].into(),
                as_saved: Vec::new(),
            };
            assert!(opens(&file, &released), "{file:?}");
        }
        assert_eq!(Key::new(binary.clone()).unwrap().bytes, binary);
    }
}
