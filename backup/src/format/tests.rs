use membership::ClusterId;
use proptest::prelude::*;

use super::cipher::{SEGMENT, TAG};
use super::*;

fn key(letter: u8) -> Key {
    Key::new(vec![letter; 32]).unwrap()
}

fn encoded(plain: &[u8], key: Option<&Key>) -> Vec<u8> {
    let mut encoder = Encoder::new(key).unwrap();
    let mut object = Vec::new();
    for chunk in plain.chunks(50_000) {
        object.extend(encoder.encode(&[chunk]).unwrap());
    }
    let (last, tally) = encoder.finish().unwrap();
    object.extend(last);
    assert_eq!(tally.size, object.len() as u64);
    object
}

fn decoded(object: &[u8], key: Option<&Key>) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    decode(object, key)?.read_to_end(&mut plain)?;
    Ok(plain)
}

fn refusal(object: &[u8], key: Option<&Key>) -> String {
    decoded(object, key).unwrap_err().to_string()
}

#[test]
fn plain_zstd_reads_an_object_that_is_not_encrypted() {
    let object = encoded(b"snapshot", None);
    assert_eq!(zstd::decode_all(&object[..]).unwrap(), b"snapshot");
}

#[test]
fn data_that_ends_at_or_near_a_segment_boundary_comes_back() {
    let key = key(b'a');
    let header = Header::new(Some(&key)).unwrap();
    for length in [0, SEGMENT - 1, SEGMENT, SEGMENT + 1] {
        let (plain, mut sealed, mut opened) = (vec![7; length], Vec::new(), Vec::new());
        let sealer = Sealer::new(&key, &header);
        sealer.finish(&plain, &mut sealed).unwrap();
        let mut opener = Opener::new(&key, &header, &sealed[..]);
        opener.read_to_end(&mut opened).unwrap();
        assert!(opened == plain, "{length}");
    }
}

#[test]
fn segments_cannot_be_dropped_swapped_or_added() {
    let (key, plain) = (key(b'a'), random::<{ 2 * SEGMENT + 9 }>().unwrap());
    let object = encoded(&plain, Some(&key));
    assert!(decoded(&object, Some(&key)).unwrap() == plain);
    let (header, body) = object.split_at(Header::new(Some(&key)).unwrap().to_bytes().len());
    let segments: Vec<_> = body.chunks(SEGMENT + TAG).collect();
    for order in [&[0, 1][..], &[0, 2], &[1, 0, 2], &[0, 1, 2, 2]] {
        let mut forged = header.to_vec();
        forged.extend(order.iter().flat_map(|index| segments[*index]));
        assert!(refusal(&forged, Some(&key)).contains("not authentic"));
    }
}

#[test]
fn a_wrong_missing_or_needless_key_is_named() {
    let (right, wrong) = (key(b'a'), key(b'b'));
    let object = encoded(b"snapshot", Some(&right));
    assert!(refusal(&object, Some(&wrong)).contains("another key"));
    assert!(refusal(&object, None).contains("no encryption key was given"));
    for unencrypted in [encoded(b"snapshot", None), b"snapshot".to_vec()] {
        assert!(refusal(&unencrypted, Some(&right)).contains("is not encrypted"));
    }
    let with_line_break = Key::new([&[b'a'; 32][..], b"\r\n"].concat()).unwrap();
    assert_eq!(
        decoded(&object, Some(&with_line_break)).unwrap(),
        b"snapshot"
    );
    assert!(Key::new(b"password".to_vec()).is_err());
    assert!(Key::new(vec![b'\n'; 40]).is_err());
}

#[test]
fn no_changed_byte_passes_or_is_blamed_on_the_key() {
    let key = key(b'a');
    let object = encoded(b"snapshot", Some(&key));
    for at in 0..object.len() {
        let mut altered = object.clone();
        altered[at] ^= 2;
        assert!(
            !refusal(&altered, Some(&key)).contains("another key"),
            "{at}"
        );
        assert!(decoded(&object[..at], Some(&key)).is_err(), "{at}");
    }
}

#[test]
fn a_newer_format_is_told_from_damage() {
    let header = header::frame(b"etcdback\x02anything");
    assert!(refusal(&header, None).contains("format 2, which needs a newer"));
    let error = Metadata::parse(br#"{"format":2}"#).unwrap_err();
    assert!(error.to_string().contains("format 2, which needs a newer"));
}

#[test]
fn oversized_metadata_is_refused_for_its_size() {
    Metadata::check_length(65_536).unwrap();
    let error = Metadata::check_length(65_537).unwrap_err().to_string();
    assert!(error.contains("damaged: it has 65537 bytes"), "{error}");
}

#[test]
fn a_name_says_when_and_from_which_cluster() {
    let time = "2026-03-04T05:06:07.000999Z".parse().unwrap();
    let name = Name::new(time, ClusterId(0xabc)).unwrap();
    assert!(name.data().starts_with("20260304T050607.000Z-abc-"));
    assert_eq!(Name::parse(&name.data(), Name::DATA), Some(name));
    assert_eq!(Name::parse(&name.metadata(), Name::DATA), None);
    assert_eq!(
        Name::parse(&format!("{name}-copy.backup"), Name::DATA),
        None
    );
}

proptest! {
    #[test]
    fn any_header_or_frame_is_read_without_a_panic(
        fields in prop::collection::vec(0..3_u8, 0..70),
        body in prop::collection::vec(any::<u8>(), 0..200),
    ) {
        let header = header::frame(&[b"etcdback", &fields[..]].concat());
        let object = [&header[..], b"\x28\xb5\x2f\xfd", &body].concat();
        prop_assert!(decoded(&object, Some(&key(b'a'))).is_err());
        let object = [&encoded(b"", None)[..], b"\x28\xb5\x2f\xfd", &body].concat();
        let _ = decoded(&object, None);
    }
}
