//! Alpha arithmetic that rounds as OpenSlide was measured to. That matters at translucent edges,
//! where one rounding step of a premultiplied colour is many grey levels.

/// Red, green, blue and alpha.
pub type Rgba = [u8; 4];

/// Adds as much of the premultiplied colour `under` as fits behind the premultiplied `painted`.
#[inline]
pub fn add_saturating(painted: Rgba, under: [f32; 4]) -> Rgba {
    let headroom = f32::from(255 - painted[3]);
    let scale = if under[3] > headroom { headroom / under[3] } else { 1.0 };
    std::array::from_fn(|channel| {
        ((f32::from(painted[channel]) + under[channel] * scale) * (256.0 / 255.0)) as u8
    })
}

/// Converts premultiplied colours to straight ones.
#[inline]
pub fn unpremultiplied(pixel: Rgba) -> Rgba {
    match pixel[3] {
        255 => pixel,
        0 => [0; 4],
        alpha => {
            let straight = |at: usize| (255 * u32::from(pixel[at]) / u32::from(alpha)) as u8;
            [straight(0), straight(1), straight(2), alpha]
        }
    }
}
