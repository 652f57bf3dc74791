//! Fuzzes inter-process data: handshakes, queries, replies, ring entries and saved handles.
#![no_main]

use std::sync::atomic::AtomicU64;

use tilecache_client::Image;
use tilecache_protocol::handshake::Greeting;
use tilecache_protocol::mailbox::TileRequest;
use tilecache_protocol::message::{
    ClientMessage, DaemonMessage, MAX_CLIENT_MESSAGE_BYTES, MAX_DAEMON_MESSAGE_BYTES, decode,
};
use tilecache_protocol::ring::Ring;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Greeting::parse(bytes);
    let framed = [&[1][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    for stream in [bytes, &framed] {
        let mut calls = stream.to_vec();
        let mut replies = stream.to_vec();
        while let Ok(Some(_)) = decode::<ClientMessage>(&mut calls, MAX_CLIENT_MESSAGE_BYTES) {}
        while let Ok(Some(_)) = decode::<DaemonMessage>(&mut replies, MAX_DAEMON_MESSAGE_BYTES) {}
    }
    if let Ok(image) = Image::from_bytes(bytes) {
        let _ = image.patch_bytes([9, 9, 1]);
    }
    let words = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word));
    let words: Vec<_> =
        words.chain(std::iter::repeat(0)).take(Ring::<6>::words(4)).map(AtomicU64::new).collect();
    let ring = Ring::<6>(&words);
    let mut cursor = 0;
    while let Ok(Some(entry)) = ring.peek(cursor) {
        ring.consume(&mut cursor);
        if let Some(request) = TileRequest::unpack(entry) {
            assert_eq!(TileRequest::unpack(request.pack()), Some(request));
            let _ = request.rect.area();
        }
    }
});
