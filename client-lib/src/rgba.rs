//! Reads with OpenSlide's conventions: RGBA, transparent where there is no image, and shifted by a
//! fraction of a pixel where the location falls between a level's pixels.

use tilecache_protocol::mailbox::Counter;
use tilecache_protocol::{ImageInfo, ImageKind, Result, SampleType};

use crate::connection::Connection;
use crate::fill::Fill;
use crate::read::{check_buffer, out_of_memory, sized};
use crate::region::{Extent, Region};
use crate::stitch::{Stitcher, Target};
use crate::{Client, Image, transfer};

/// OpenSlide paints a large region in blocks of this side, each from a whole level-0 position.
const BLOCK: usize = 4096;
/// Its bilinear weights have 7 bits.
const ONE: u32 = 128;

type Rgba = [u8; 4];

/// The first level pixel under a block that starts at level-0 `position`, and the weight of the next.
fn locate(position: i64, downsample: f64) -> (i64, u32) {
    let exact = position as f64 / downsample;
    if position < 0 {
        return (exact as i64, 0);
    }
    let steps = ((exact * 65536.0).round() as i64) >> 9;
    (steps >> 7, (steps & 127) as u32)
}

impl Client {
    /// Reads (height, width, 4) bytes, as openslide-python's `read_region` does. A level that does
    /// not exist is transparent. The image must be 8 or 16-bit grey, RGB or RGBA.
    pub fn read_rgba(
        &self,
        image: &Image,
        location: [i64; 2],
        level: u32,
        size: [u32; 2],
        out: &mut [u8],
    ) -> Result<()> {
        image.expect(ImageKind::Slide)?;
        let (info, [width, height]) = (image.info(), size.map(|side| side as usize));
        if info.channels > 4 || !matches!(info.sample_type, SampleType::U8 | SampleType::U16) {
            return Err(image.invalid(format_args!(
                "{} channels of {} cannot be shown as RGBA: read them with `tilecache.open`",
                info.channels,
                info.sample_type.name()
            )));
        }
        let bytes = (width * height).saturating_mul(4);
        check_buffer(out, bytes)?;
        let out = out[..bytes].as_chunks_mut().0;
        let Some(downsample) = info.levels.get(level as usize).map(|level| level.downsample) else {
            out.fill([0; 4]);
            return Ok(());
        };
        self.with_connection(|connection| {
            for (top, left) in (0..height)
                .step_by(BLOCK)
                .flat_map(|top| (0..width).step_by(BLOCK).map(move |left| (top, left)))
            {
                let at = |axis: usize, offset: usize| {
                    locate(
                        (location[axis] as f64 + offset as f64 * downsample).clamp(-1e14, 1e14)
                            as i64,
                        downsample,
                    )
                };
                let ((x, across), (y, down)) = (at(0, left), at(1, top));
                let [columns, rows] = [BLOCK.min(width - left), BLOCK.min(height - top)];
                let shape = [columns + usize::from(across > 0), rows + usize::from(down > 0), 1];
                let region =
                    Region { image, level, plane: 0, extent: Extent { origin: [x, y, 0], shape } };
                let rows = out[top * width..]
                    .chunks_mut(width)
                    .take(rows)
                    .map(|row| &mut row[left..left + columns]);
                self.paint(connection, region, [across, down], rows)?;
            }
            connection.channel.mailbox.add(Counter::Patches, 1);
            Ok(())
        })
    }

    fn paint<'o>(
        &self,
        connection: &mut Connection,
        region: Region,
        weights: [u32; 2],
        rows: impl Iterator<Item = &'o mut [Rgba]>,
    ) -> Result<()> {
        let (info, [width, ..], mut staging) =
            (region.image.info(), region.extent.shape, std::mem::take(&mut connection.staging));
        let (pixels, opacity) = sized(&mut staging, region.bytes() + region.extent.pixels())
            .ok_or_else(out_of_memory)?
            .split_at_mut(region.bytes());
        let [xs, ys] = [0, 1].map(|axis| {
            let local = |at: u32| {
                (i64::from(at) - region.extent.origin[axis])
                    .clamp(0, region.extent.shape[axis] as i64) as usize
            };
            let (start, end) = region.extent.clipped(region.level())[axis];
            local(start)..local(end)
        });
        opacity.fill(0);
        ys.for_each(|y| opacity[y * width..][xs.clone()].fill(255));
        let targets = [Target { bytes: 0..region.bytes(), fill: Fill::ZERO, patch: 0 }];
        transfer::run(
            self,
            connection,
            &[region],
            &mut Stitcher {
                targets: &targets,
                out: pixels,
                opacity: Some(opacity),
                failures: None,
            },
        )?;

        let widen_row = |y: usize, out: &mut [Rgba]| {
            widen(
                info,
                &pixels[y * width * info.pixel_bytes()..],
                &opacity[y * width..][..width],
                out,
            )
        };
        let (mut upper, mut lower) = (Vec::new(), Vec::new());
        for (y, row) in rows.enumerate() {
            if weights == [0, 0] {
                widen_row(y, row);
                continue;
            }
            for (line, y) in [(&mut upper, y), (&mut lower, y + usize::from(weights[1] > 0))] {
                line.resize(width + 1, [0; 4]);
                widen_row(y, line);
            }
            shift(&upper, &lower, weights, row);
        }
        if staging.len() <= 4 << 20 {
            connection.staging = staging;
        }
        Ok(())
    }
}

/// One row, from the image's samples to RGBA. A transparent pixel is all zero.
fn widen(info: &ImageInfo, pixels: &[u8], opacity: &[u8], out: &mut [Rgba]) {
    let out = &mut out[..opacity.len()];
    if info.is_rgb() {
        // Reading four bytes at a time is much faster, and only the last pixel may lack a fourth.
        for (at, (to, &alpha)) in out.iter_mut().zip(opacity).enumerate() {
            let rgb = pixels[at * 3..]
                .first_chunk()
                .copied()
                .unwrap_or_else(|| [pixels[at * 3], pixels[at * 3 + 1], pixels[at * 3 + 2], 0]);
            *to = if alpha == 0 {
                [0; 4]
            } else {
                (u32::from_le_bytes(rgb) & 0xFF_FFFF | u32::from(alpha) << 24).to_le_bytes()
            };
        }
        return;
    }
    for ((to, pixel), &alpha) in
        out.iter_mut().zip(pixels.chunks_exact(info.pixel_bytes())).zip(opacity)
    {
        let sample = |channel: usize| match info.sample_type {
            SampleType::U8 => pixel[channel],
            _ => (u16::from_ne_bytes([pixel[2 * channel], pixel[2 * channel + 1]]) >> 8) as u8,
        };
        let rgba = match info.channels {
            ..=2 => [sample(0), sample(0), sample(0), alpha],
            3 => [sample(0), sample(1), sample(2), alpha],
            _ => [sample(0), sample(1), sample(2), sample(3).min(alpha)],
        };
        *to = if rgba[3] == 0 { [0; 4] } else { rgba };
    }
}

/// Interpolates between two rows, and between each pixel and the next.
fn shift(upper: &[Rgba], lower: &[Rgba], [across, down]: [u32; 2], out: &mut [Rgba]) {
    let weights = [
        (ONE - across) * (ONE - down),
        across * (ONE - down),
        (ONE - across) * down,
        across * down,
    ];
    for ((upper, lower), to) in upper.windows(2).zip(lower.windows(2)).zip(out) {
        let corners = [upper[0], upper[1], lower[0], lower[1]];
        let mix = |value: &dyn Fn(&Rgba) -> u32| {
            corners.iter().zip(weights).map(|(corner, weight)| value(corner) * weight).sum::<u32>()
                / (ONE * ONE)
        };
        *to = [0, 1, 2, 3].map(|channel| mix(&|corner| corner[channel].into()) as u8);
        if to[3] != 255 && to[3] != 0 {
            // Colours mix by their opacity.
            for channel in 0..3 {
                to[channel] =
                    (mix(&|corner| u32::from(corner[channel]) * u32::from(corner[3]) / 255) * 255
                        / u32::from(to[3]))
                    .min(255) as u8;
            }
        } else if to[3] == 0 {
            *to = [0; 4];
        }
    }
}
