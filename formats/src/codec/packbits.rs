//! PackBits run-length coding.

use super::Codec;

pub const CODEC: Codec = Codec::bytewise("PackBits", &[32773], decompress);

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
