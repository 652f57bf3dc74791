//! PackBits run-length coding.

use super::{BUFFERED_COST, Codec, DecodeFn};

pub const CODEC: Codec = Codec {
    name: "PackBits",
    library: None,
    codes: &[32773],
    cost: BUFFERED_COST,
    method: DecodeFn::Bytes(decompress),
};

fn decompress(mut stream: &[u8], out: &mut [u8]) -> Result<usize, String> {
    let mut written = 0;
    while let [control, rest @ ..] = stream
        && written + 1 < out.len()
    {
        let (count, used) = match usize::from(*control) {
            128 => (0, 0),
            literal @ ..128 => (literal + 1, literal + 1),
            run => (257 - run, 1),
        };
        let Some((source, later)) = rest.split_at_checked(used) else { break };
        let Some(target) = out.get_mut(written..written + count) else { return Ok(out.len()) };
        match source {
            [value] => target.fill(*value),
            _ => target.copy_from_slice(source),
        }
        (stream, written) = (later, written + count);
    }
    Ok(written)
}
